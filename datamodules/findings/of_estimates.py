"""The findings about an estimate, by code."""

from datamodules.findings.kind import Kind

_NO_DENSITY = "Use an estimator that needs no density, such as fqe or model."
_RETURN_RANGE = "outside the returns that the log's rewards allow, {returns:.4g}."

KINDS = {
    # Why there is no value
    "failed": Kind("severe", "{reason}"),
    "not_finite": Kind("severe", "It diverged to {value:g}."),
    "diverged": Kind("severe", "It diverged to {value:.3e}, far " + _RETURN_RANGE),
    "needs_vectors": Kind(
        "severe", "It does not take image observations. Use dreamer for a model of them, or fqe or bcrl."
    ),
    "no_transitions": Kind(
        "severe", "No step of the log has a known outcome: add next observations or endings."
    ),
    "needs_no_horizon": Kind(
        "severe", "DICE estimates a discounted occupancy, and cannot stop it at a horizon. Use fqe or model."
    ),
    "deterministic_policy": Kind(
        "severe", "It is deterministic, so its continuous actions have no density. " + _NO_DENSITY
    ),
    "clipped_actions": Kind(
        "severe",
        "{share:.2%} of its actions are clipped to a bound, where they have no density. " + _NO_DENSITY,
    ),
    # How well the log covers the policy
    "takes_untried_action": Kind(
        "severe",
        "The log never tried action {actions}, which this policy takes {share:.0%} of the time: "
        "its value is a guess.",
    ),
    "actions_out_of_range": Kind(
        "severe",
        "{share:.0%} of this policy's actions lie outside the range of the log's. Networks see them "
        "clipped to that range, which is right only if the environment clips them too.",
    ),
    "unmatched_actions": Kind(
        "severe", "Under {limit:.0%} of the logged actions are near this policy's: its value is a guess."
    ),
    "unusual_actions": Kind(
        "warning",
        "This policy leaves the log: {share:.0%} of its actions are ones that the logger seldom takes in "
        "such states. Its value may be far off.",
    ),
    "few_episodes": Kind(
        "warning",
        "The log has few episodes: {episodes:d}. Another such log could give a very different value.",
    ),
    "unused_last_rewards": Kind(
        "severe",
        "It leaves out {steps:,} last steps that have no next observation, and their rewards are unlike any "
        "others. If they are final outcomes, flag those episodes as terminated.",
    ),
    "unused_last_steps": Kind(
        "warning",
        "It leaves out {steps:,} last steps that have no next observation, and that makes endings look more "
        "common than they are.",
    ),
    "rewards_past_time_limit": Kind(
        "warning",
        "It saw only {steps:,} steps of the episodes that a time limit cut, and leaves out their later "
        "rewards: up to {share:.0%} of the discount's weight.",
    ),
    # The fit
    "outside_return_range": Kind("warning", "The value lies " + _RETURN_RANGE),
    "another_log": Kind("warning", "It was fitted on another log."),
    "undertrained": Kind(
        "warning",
        "It may not have converged: {stage} trained for {steps:,} steps, where its default for this problem "
        "is {default:,}.",
    ),
    "bellman_residual": Kind(
        "warning",
        "It has not converged: its mean Bellman residual would move the value by about {drift:.3g}.",
    ),
    "blind_to_actions": Kind(
        "warning",
        "It may not see what this policy's actions do: Q errs by {error:.2g} on a step, and they move it by "
        "only {effect:.2g}.",
    ),
    # Importance weights and occupancy ratios
    "cloned_logger": Kind(
        "warning",
        "The log has no probabilities, so the logger was cloned from its actions: that adds a bias.",
    ),
    "few_effective_episodes": Kind(
        "warning",
        "Its weights are unreliable: by step {step:,} the effective sample size is {effective:.1f} of "
        "{episodes:,} episodes.",
    ),
    "weights_mean": Kind(
        "warning",
        "Its weights are unreliable: by step {step:,} their mean is {mean:.2g}, not 1. The log misses much "
        "of what this policy does.",
    ),
    "occupancy_mass": Kind(
        "warning", "It has not converged: its ratios give the occupancy a mass of {mass:.2f}, not 1."
    ),
    "collapsed_ratios": Kind(
        "warning", "Its ratios collapsed to 1, so this is the log's own value, whatever the policy."
    ),
    "added_action_noise": Kind(
        "warning", "DICE needs a noisy policy, so this is its value with action noise of {noise:.2g} added."
    ),
    # LSPE
    "features_not_finite": Kind("severe", "Its features are not finite. Lower learning_rate."),
    "lspe_unstable": Kind(
        "severe",
        "LSPE's spectral radius is {radius:.4f}, so errors grow with each iteration: after {iterations:,} "
        "the value was {value:.3e}. The log may not cover this policy.",
    ),
    "lspe_stabilised": Kind(
        "severe",
        "LSPE diverged, with a spectral radius of {radius:.4f}, until it got a ridge of {ridge:.2g}. That "
        "pulls the value towards the log's own. The log may not cover this policy.",
    ),
    "few_effective_transitions": Kind(
        "severe",
        "The log may not cover this policy: LSPE's effective sample size is {effective:.1f} of "
        "{transitions:,} transitions.",
    ),
    "theta_at_bound": Kind("warning", "θ is held at theta_bound, which biases the value."),
    "lspe_not_converged": Kind(
        "warning",
        "It has not converged: LSPE's spectral radius is {radius:.4f}, and its last iteration moved the "
        "value by {move:.3g}. Raise iterations.",
    ),
    # Groups, risks and a known reward
    "no_groups": Kind(
        "severe", "It has no value for a start state, and so none for a group. Use auto or fqe."
    ),
    "small_group": Kind("warning", "The group is small: it has {episodes:,} of the log's episodes."),
    "group_not_observed": Kind(
        "warning",
        "'{column}' is not among the observations, so the fits tell its groups apart only by what is. If it "
        "affects what happens, add it to --column obs=.",
    ),
    "no_other_rewards": Kind(
        "severe",
        "Rewards go into the state or a policy's memory, so its model can value no others. Use auto.",
    ),
    "outcome_needs_history": Kind(
        "warning",
        "'{column}' depends on more of the past than the state holds. Value it in a run of its own, with "
        "--column reward={column}.",
    ),
    "no_spread": Kind(
        "note", "It gives no chance of a low return. That takes a model of vectors: use auto or model."
    ),
    "rough_chance": Kind(
        "note", "The chance of a low return is rough: few of the model's episodes agree with this value."
    ),
    "logged_spread_cut": Kind(
        "note",
        "Episodes that a time limit cut are continued at an average rate, so the logging policy's returns "
        "vary more than shown, and its chance of a low one is rough.",
    ),
    "known_reward_unused": Kind(
        "warning", "This is the value of the logged reward. The known one differs, and only models take it."
    ),
    "known_reward_disagrees": Kind(
        "warning",
        "The known reward differs from the logged one by about {gap:.2g} a step, and not by chance. This is "
        "the value of the known one.",
    ),
    "known_reward_learned": Kind(
        "note",
        "The known reward replaced the logged one where the log allows, and this method learned from that.",
    ),
    # Intervals by resampling
    "resampled_interval": Kind(
        "note",
        "Its interval comes from resampling the episodes. That covers the noise of the log and of the fit, "
        "but not the method's bias.",
    ),
    "no_interval": Kind("warning", "The log has one episode, so resampling gives no interval."),
    "failed_resamples": Kind(
        "warning", "It gave no value on {failed:,} of {resamples:,} resamples of the episodes."
    ),
    "few_episodes_to_resample": Kind(
        "warning", "The log has {episodes:,} episodes: too few for resampling to show the noise."
    ),
    "ignores_policy": Kind("warning", "It is the log's own return, whatever the policy."),
}
