-- The rows of `node_days` for the seven days that end with the newest well-covered day of data.
-- As in node_days: *

SELECT node_days.*
FROM node_days, (SELECT max(as_of) AS as_of FROM node_thermal)
WHERE day BETWEEN as_of - 6 AND as_of
