"""The models, their queues and the operator's policy, on plain data. Nothing here knows HTTP."""
