"""The morning list: what needs a technician, worst first, and what changed since yesterday.

`evidence` gathers what the thermal tables say about each node, `problems` describes what is wrong,
and `status` combines that into the node's one status. `tickets` groups the nodes that share a
problem, and `changes` dates each change. `wording` holds the phrases that they share.
docs/attention.md explains the rules.
"""
