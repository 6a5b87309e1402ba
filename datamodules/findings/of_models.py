"""The findings about a world model, and about `auto`'s blend, by code."""

from datamodules.findings.kind import Kind

_ENDINGS = (
    "Given logged actions, the world model foresees {foreseen:.0f} endings where the log has {logged:d}."
)
_OTHER_ACTIONS = "picks other actions {gap:.0%} of the time, so the value may be another policy's."
_OFF = "is off by {gap:.2f} standard deviations of the logged actions, so the value may be another policy's."

_REFUSALS = {
    "second_stream_not_modelled": (
        "The policies read a second stream, which this model does not predict. Use fqe or dreamer."
    ),
    "repbm_continuous_actions": "RepBM needs discrete actions. Use repb_sde.",
    "repbm_random_policy": "RepBM needs a deterministic policy. Use repb_sde, or make the policy greedy.",
}
_WARNINGS = {
    # Any model
    "untried_in_state": (
        "About {steps:.2g} steps of each episode take an action that the log never tried in that state."
    ),
    "rollouts_leave_range": (
        "In the model, {share:.0%} of this policy's steps leave the range of the log's observations."
    ),
    "jumps_ignored": (
        "The model cannot predict the sudden changes in {columns:d} of the observation's columns. It may "
        "give every policy the log's own rate of them."
    ),
    "endings_learned_too": (
        "The log lacks the observations that end its episodes, so endings were learned too."
    ),
    "ending_rule_disagrees": (
        "The ending rule disagrees with the log on {steps:,} steps; the log has {endings:,} endings."
    ),
    "ending_rule_needs_vectors": (
        "The ending rule is not used: it reads images, which this model does not draw. Endings were learned."
    ),
    # Dreamer, and the clones on a latent state
    "poor_world_model": (
        "Given logged actions, the world model explains only {explained:.0%} of the variance of "
        "{length:d}-step returns. It is a poor model, unless they are mostly chance."
    ),
    "model_misses_actions": (
        "The model predicts logged returns hardly better from the logged actions than from others: its "
        "squared error is {gain:.0%} lower. Unless actions matter little here, it misses what they do."
    ),
    "endings_miscounted": _ENDINGS,
    "endings_miscounted_by_rule": _ENDINGS + " The ending rule may not fit the log, or decoded observations.",
    "clone_acted": "Decoded observations mislead this policy, so a clone acted in its place.",
    "clone_strays_discrete": "This policy's clone " + _OTHER_ACTIONS,
    "clone_strays_continuous": "This policy's clone " + _OFF,
    "policy_strays_discrete": "On decoded observations, this policy " + _OTHER_ACTIONS,
    "policy_strays_continuous": "On decoded observations, this policy " + _OFF,
    # auto, which makes some of them severe by their size
    "ending_rule_unused": (
        "The ending rule is not used: with no model of this log, endings come from the log alone."
    ),
    "one_learned_state": "The refits share one state learned from images, so the interval may be too narrow.",
    "coverage_unchecked": "With no model of this log, its coverage of the policy is checked only roughly.",
    "uncovered_steps": "The log does not cover {share:.0%} of this policy's steps.",
    "replay_misses": "In the model, clones of the logging policy miss the log's own returns by {share:.0%}.",
    "large_fit_error": "The fit could be off by {error:.2g} either way.",
    "component_diverged": "{method} diverged, so it could not check the value.",
    "components_disagree": "The methods disagree: {method} gives {value:.4g}, and no test shows why.",
    "rough_interval": "The log has too few episodes for more than a rough interval: {episodes:d}.",
    "nothing_held_out": "The log has {steps:d} steps: too few to hold some out and test the fit on them.",
}

KINDS = {code: Kind("severe", sentence) for code, sentence in _REFUSALS.items()}
KINDS |= {code: Kind("warning", sentence) for code, sentence in _WARNINGS.items()}
