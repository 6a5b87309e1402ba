from ope_bench.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
