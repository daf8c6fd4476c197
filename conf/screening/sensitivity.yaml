# A decision for each patient, by a threshold that reaches a chosen sensitivity.
_target_: uq_lightning.posthoc.ScreeningRule
sensitivity: 0.9
specificity: null
confidence: null  # reach it with this probability, such as 0.95; null reaches it on average
threshold: null  # a given one, such as a vendor's, in place of a fitted one; the level is then only its target
onset: null  # for grades, the lowest that counts as disease
positive: null  # for other classes, the one that is the disease, or a list; null knows names such as 1 or positive
prevalence: null  # among the people to be screened, at which the report also gives PPV and NPV
eye_column: null  # null recognises eye, laterality and side, and else names such as 10_left
visit_column: null  # null recognises visit, study, date, site and the like; none pools all of a patient's images
