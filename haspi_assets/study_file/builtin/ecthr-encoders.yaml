name: ecthr-encoders
description: The replication of the SCM study (arXiv 2610.00045) on two general encoders, with three seeds.
extends: ecthr
encoders: [google-bert/bert-base-uncased, FacebookAI/roberta-base]
seeds: [42, 13, 7]
arms: {shuffled: null, gender_pairs: null, ethnicity_pairs: null, scm_weighted: null, scm_standalone: null}
