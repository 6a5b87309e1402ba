"""Tables with a row for each step: CSV, TSV, Parquet and DataFrames. Only this package imports pandas."""
