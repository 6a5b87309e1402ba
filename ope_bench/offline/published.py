"""Tables 1 and 4 of "Representation Balancing Offline Model-based Reinforcement Learning"."""

METHODS = ("repb_sde", "rp", "base", "mopo", "bc")

# Normalised scores, as mean ± standard error over 5 runs. The last is the best model-free method's.
_ROWS = {
    ("walker2d", "d4rl-random"): "21.1±1.0, 18.4±1.8, 16.4±2.2, 1.3±0.5, 0.0, 7.3",
    ("walker2d", "d4rl-medium"): "72.1±1.9, 56.3±4.3, 5.5±0.4, -0.1±0.0, 7.7, 81.1",
    ("walker2d", "d4rl-medium-replay"): "49.8±11.4, 41.1±10.3, 6.2±0.7, 47.8±4.8, 8.0, 26.7",
    ("walker2d", "d4rl-medium-expert"): "88.8±6.9, 72.6±5.1, 51.7±7.1, 32.4±8.8, 3.3, 98.7",
    ("hopper", "d4rl-random"): "8.6±1.0, 8.3±0.2, 8.3±0.2, 9.1±0.3, 9.0, 12.2",
    ("hopper", "d4rl-medium"): "34.0±2.8, 27.5±3.1, 19.8±0.8, 19.2±4.5, 34.5, 58.0",
    ("hopper", "d4rl-medium-replay"): "62.2±6.7, 49.8±8.7, 32.9±5.5, 80.8±2.9, 13.2, 48.6",
    ("hopper", "d4rl-medium-expert"): "82.6±7.0, 74.0±7.2, 19.1±1.1, 23.2±1.3, 41.9, 111.0",
    ("halfcheetah", "d4rl-random"): "32.9±1.1, 31.3±1.5, 26.1±6.2, 29.9±1.2, -2.4, 35.4",
    ("halfcheetah", "d4rl-medium"): "49.1±0.3, 47.3±0.3, 22.1±4.4, 45.0±0.4, 31.0, 46.3",
    ("halfcheetah", "d4rl-medium-replay"): "57.5±0.8, 53.6±0.8, 54.0±2.4, 53.8±1.1, 14.7, 47.7",
    ("halfcheetah", "d4rl-medium-expert"): "55.4±8.3, 36.7±12.0, 31.9±10.5, 91.0±2.5, 29.5, 64.7",
}
SCORES = {log: row.replace("±", " ± ").split(", ") for log, row in _ROWS.items()}
