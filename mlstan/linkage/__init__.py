"""The link graph, ties and shared priors of a study, resolved once for all linkage sets.

A study passes through four representations:

1. `structure.StudyStructure` holds the parsed links and does not depend on any size.
2. `sharing.Sharing` numbers the shared elements, which are the transitive closure of the ties.
3. `plan.Plan` adds one prior for each shared element. `planning.build_plan` builds it.
4. `joint.JointModel` restricts the plan to one linkage set.
"""
