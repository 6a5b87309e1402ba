"""The findings about the state that estimators condition on, by code."""

from datamodules.findings.kind import Kind

KINDS = {
    "state_added": Kind(
        "note",
        "Besides the observation, the estimators see {added:and}, because on held-out episodes that "
        "better predicts {outcomes:and}.",
    ),
    "learned_summary": Kind(
        "warning", "No short window of the past is enough, and its learned summary may miss something."
    ),
    "history_remains": Kind(
        "warning",
        "The past still helps to predict {outcomes:and}, beyond what the state holds. Log what the system "
        "remembers, if you can.",
    ),
    "hidden_trait": Kind(
        "warning",
        "Episodes differ in a lasting way that the state lacks: errors in predicting {outcomes:and} repeat "
        "within an episode. Add what sets them apart, such as a patient's type, to the observations.",
    ),
    "single_frames": Kind(
        "warning",
        "Each observation seems to be a single frame, which shows no speeds. If things move, set "
        "state=history, or use auto.",
    ),
    "logger_knew_more": Kind(
        "warning",
        "The logger seems to have acted on something that affects the outcomes and that the log lacks. Its "
        "actions may get the credit or the blame for that: add what it saw to the observations.",
    ),
    "past_logged_time": Kind(
        "warning",
        "The step's number matters, and no episode shows more than {steps:,} steps: {share:.0%} of the "
        "discount's weight lies past them. Give a horizon to value those steps alone.",
    ),
    "memory_past_logged_time": Kind(
        "warning",
        "This policy's memory keeps moving on after the {steps:,} steps that episodes show, and {share:.0%} "
        "of the discount's weight lies past them. Use model, or give a horizon.",
    ),
    "takes_barred_action": Kind(
        "severe",
        "This policy takes a barred action at {share:.1%} of the logged steps. The log cannot say what that "
        "does.",
    ),
    "outlasts_the_log": Kind(
        "warning",
        "The sum stops after {steps:,} steps, by which every logged episode has ended, but {share:.0%} of "
        "this policy's episodes go on. Give a horizon or a discount.",
    ),
}
