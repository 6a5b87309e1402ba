# Two small tasks with exact values, and one estimator of each family
tasks: [tabular, lqg]
estimators: [model, bestdice, fqe, wdr, wpdis, behaviour]
seeds: [0]
