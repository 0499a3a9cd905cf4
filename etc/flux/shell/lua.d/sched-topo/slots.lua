-- Give each of a job's whole nodes as many tasks as it has slots, where Flux would not.
--
-- Flux deals out tasks by cores alone. On unlike nodes it could give one more than it has GPUs.

local part = ...
local idset = part "idset"

local MOST_RUNS = 40 -- of neighbours with equally many tasks; PMI could not hold a longer map

return function (info, record)
    local nodes, stock = {}, part "count".by_default (info)
    for _, group in ipairs (record.groups) do
        for _, rank in ipairs (idset.members (group.ranks)) do
            table.insert (nodes, { rank = rank, tasks = #group.slots })
        end
    end
    table.sort (nodes, function (a, b) return a.rank < b.rank end)
    local blocks, size, total, differs = {}, 0, 0, false
    for n, node in ipairs (nodes) do
        size, total, differs = size + 1, total + node.tasks, differs or node.tasks ~= stock[n]
        if n == #nodes or nodes[n + 1].tasks ~= node.tasks then
            table.insert (blocks, ("[%d,%d,%d,1]"):format (n - size, size, node.tasks))
            size = 0
        end
    end
    if differs and total == info.ntasks and #blocks <= MOST_RUNS then
        local map = "[" .. table.concat (blocks, ",") .. "]"
        shell.options.taskmap = { scheme = "manual", value = map }
    end
end
