# Three tasks whose true values are exact
tasks: [tabular, lqg, sepsis]
estimators: [model, fqe, fqe_classic, magic, wdr, dr, wpdis, pdis, is, behaviour, bestdice, dualdice, repb_sde, repbm]
seeds: [0, 1, 2]
