-- Each node of each ticket, worst first, with its place, its status and its own evidence.
-- As in attention: rank, kind, title
-- As in nodes: node, room, rack, slot
-- As in node_status: status, summary
-- action: What to do about the node itself; null if the ticket is about its rack, loop or room

SELECT rank, kind, title, node, room, rack, slot, status, node_status.summary, node_status.action
FROM (SELECT rank, kind, title, unnest(nodes) AS node, generate_subscripts(nodes, 1) AS place FROM attention)
JOIN nodes USING (node)
JOIN node_status USING (node)
ORDER BY rank, place
