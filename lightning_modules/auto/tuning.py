"""Every tuned constant of `auto`, with its reason. They were chosen on seed 100 of the benchmark's tasks."""

# What it spends at an effort of 1
MEMBERS, MIN_MEMBERS = 5, 3  # a jackknife of fewer than 3 says next to nothing of its own spread
PASSES, MAX_STEPS = 9, 3000  # of each member, less than `model` has: their mean step makes up for it
MIN_ROLLOUTS = 24  # so that each member's share of them still has a variance
LARGE_LOG_ROLLOUTS = 2 / 3  # of the usual number, where the networks are wide and each step is dear
MAX_STARTS_FACTOR = 2  # times as many rollouts, on a log of many episodes: more starts lower their error
MEMBER_ROLLOUT_DIVISOR = 3  # a member alone gets a third of the rollouts, as it only sizes the error
MIN_REWARD_NOISE = 0.01  # of their variance: with less unexplained, the last weights predict them as well
MIN_RESAMPLES, MAX_RESAMPLES = 12, 100  # of a table: Student's tails cover few, and more add little
TABLE_WORK, WORK_PER_STEP = 1e11, 1000  # operations for all resamples, and for counting one step: seconds
TARGET_STEPS = 8  # of its FQE, as in conf/estimator/fqe.yaml, so that the two share one fit
MIN_EFFORT = 0.01
OUTCOME_EFFORT = 0.25  # for another outcome's Q, which mostly serves to test the shared dynamics
ERROR_DRAWS = 2000  # put the ends of a 90% interval within a few percent of its width

# With many columns: the adapted ensemble
ADAPTED_WIDTH, ADAPTED_PASSES, MAX_ADAPTED_STEPS = 112, 17, 4000  # in equal time, fewer, wider layers lose
ADAPTED_TAIL = 0.1  # of the discount is extrapolated: that errs far less than these models do
SCOUTS, SCOUTED_VISITS = 32, 1024  # rollouts that show where a policy goes, and steps drawn from them
MAX_ADAPTING_STEPS, ADAPTING_NEIGHBOURS = 160_000, 32  # logged steps searched, and taken for each visit
ADAPTING_STEPS, ADAPTING_RATE = 120, 3e-3  # few steps, as each policy pays for them; 1e-3 gained less
NEAR_ROWS, OTHER_ROWS = 154, 102  # of a batch: the others keep it from forgetting the rest of the log
NOISE_TEST_AT, NOISE_TEST_STEPS = 0.2, 1024  # of the training, before the members overfit; and logged steps
MIN_DISAGREEMENT = 0.15  # of their error, for them to denoise: robots showed 0.2 or more, and noise 0.1
FURTHER_GAIN = 0.5  # of what the mean step gains over single members is added again: all of it overshot

# The replay of the log
PASSES_TO_CLONE, MIN_CLONE_STEPS, MAX_CLONE_STEPS = 17, 300, 2000
REPLAYS, REPLAY_GROUPS = 100, 3  # rollouts for each group of episodes, and groups: poor, fair and good play
CLONE_SHORTFALL = 0.06  # of an episode's return: in the real systems, clones earned up to this much less
REPLAY_ERROR = 0.5  # of a policy's correction and of the typical gap: a poor clone can have caused either
MIN_Q_GAP_SHARE = 0.5  # of the gap to a replayed model counts against Q: no test shows its error off the log

# The tests on logged steps
MAX_TESTED_STEPS = 32_768  # bounds the time of the search for neighbours
ACTION_DRAWS, ARRIVAL_DRAWS = 4, 2  # for each residual: their noise then lies below that of the logged step
VISITS, NEIGHBOURS = 2048, 8  # steps of each policy, and logged steps for each: the search for them is dear
PROBES = 1024  # logged steps, enough for a quantile of how near the log's steps are to each other
OTHER_ACTION_DISTANCE = 10.0  # in standard deviations: a step with another discrete action is never near
FAR_PER_COLUMN = 2.0  # the same for each of many columns, where even the nearest steps lie far apart
NEAR_QUANTILE, FAR_FACTOR = 0.95, 1.5  # of those distances, so that the logger itself counts as covered
MIN_FAR_DISTANCE = 0.25  # where the log repeats its states, any rounding would otherwise count as uncovered

# The errors of the components
MIN_MODEL_ERROR, MIN_Q_ERROR = 0.01, 0.02  # of the values' scale: no test on a log shows a smaller bias
MIN_JACKKNIFE_SHARE = 0.1  # of the members' variance is kept, though the rollouts' noise seem to explain all
MODEL_TEST_NOISE = 0.5  # of that noise counts against the model, since a few refits can miss it
BIAS_SIGMAS = 2  # a test shows a bias only beyond this much of its own noise
GAP_SIGMAS = 1  # of their noise explain a gap between two fits. Few, as the rest only widens an error
MODEL_GAP_SHARE = 0.2  # of an unexplained gap counts against the model, and all against Q, which bootstraps
COVERED_UP_TO = 0.2  # with this share of uncovered steps, Q is no check on the model at all
UNCOVERED_REWARD_ERROR = 0.25  # of the rewards' scale for an uncovered step; one out of range has all of it
REMOTE_ERROR = 0.15  # of the values' scale, for each unit of remoteness: the models' spread can miss that
SHRINKAGE = 1.5  # of a value's distance from the logger's: random loggers' models showed a third of it
UNKNOWN_SHARE = 0.5  # of a value or reward is at stake where an ending or a second method is unknown

# On a state that is learned from images
LEARNED_STATE_LEVEL = 0.5  # of denoising, as the encoder adds noise: with none, values ran too high
LEARNED_CLONE_SHORTFALL = 0.25  # in the replay: smaller gaps there said nothing of the targets' errors
MIN_STATE_ERROR = 0.05  # of a value's distance from the logger's: even exact clones leave the state's faults
CLONE_ERROR = 0.25  # of that distance again, for each unit by which the policy's clone strays
STATE_GAP_SHARE = 0.5  # of the gap between the model and Q counts against the answer: both read that state

# Importance weights
WEIGHT_SIGMAS = 2.5  # they overrule a fit only beyond this much of their noise, which has heavy tails
MAX_WEIGHT_DRIFT = 0.1  # of their mean from 1: beyond it the log lacks episodes that the policy would have
CHECKED_HORIZONS = 5  # effective horizons over which they must hold: under 1% of the discount lies later

# The logger's value past a time limit
EARLIER_STEPS, LATE_STEPS = 0.25, 0.75  # of the way to the limit: the gap between two guesses shows the drift
LOGGER_FOLDS = 10  # of the jackknife for that guess's noise

# Trust. A pair is where a finding becomes a warning, and where it becomes severe.
UNCOVERED_LIMITS = (0.2, 0.6)  # shares of a policy's steps: a model bridges some gaps, but not most of a path
OUTSIDE_LIMITS = (0.1, 0.3)  # the same, but lower, since out of range the model extrapolates
ERROR_LIMITS = (0.1, 0.3)  # the fit's 90% error over the values' scale: it then blurs a ranking
DISAGREEMENT_LIMITS = (0.15, 0.5)  # a gap beyond the errors, over that scale: one method is wrong
DISAGREEMENT_SIGMAS = 2  # of the two errors explain a gap
REPLAY_LIMITS = (0.1, 0.3)  # the typical gap over the logged returns: the model then misses the log itself
MEAN_RETURN_SCALE = 0.5  # of the mean return is the least scale, for a log whose returns hardly vary
MIN_EPISODES = 5  # with fewer, resampling pieces of episodes cannot stand for new episodes
MIN_WEIGHT_TO_WARN = 0.3  # a component with less weight moves the value too little to pass its warnings on
