-- The job's place in the network: its nodes' domains, and the variables that name them.

local part = ...
local idset = part "idset"

local network = {}

-- For each of the job's nodes in rank order, its group in the record's network.
function network.groups_of_nodes (R, groups)
    local texts, by_rank, nodes = {}, {}, {}
    for _, group in ipairs (groups) do
        for _, rank in ipairs (idset.members (group.ranks)) do by_rank[rank] = group end
    end
    for n, entry in ipairs (R.execution.R_lite) do texts[n] = entry.rank end
    for n, rank in ipairs (idset.members (table.concat (texts, ","))) do
        nodes[n] = by_rank[rank] or error ("the network in R lacks rank " .. rank, 0)
    end
    return nodes
end

-- A switch that stands in for a missing level is in the path twice, and is named once.
local function path_text (path)
    local function escape (char) return ("%%%02X"):format (char:byte ()) end
    local names = {}
    for level, name in ipairs (path) do
        if name ~= "" and name ~= path[level - 1] then
            table.insert (names, (name:gsub ("[%z\1-\31\127/%%]", escape)))
        end
    end
    return table.concat (names, "/")
end

-- The level whose domains hold the segments: that of the blocks, or else the lowest.
function network.segment_level (levels)
    for level, name in ipairs (levels) do
        if name == "block" then return level end
    end
    return #levels
end

-- Each block, and each group in none, is cut into segments. These are numbered as their first
-- nodes come up.
local function segment_of (here, nodes, order, size, level)
    local seen, numbers, begun = {}, {}, 0
    for at = 1, #nodes do
        local node = order and order[at] or at
        local path = nodes[node].path
        local group = table.concat (path, "\0", 1, path[level] == "" and #path or level)
        if (seen[group] or 0) % size == 0 then numbers[group], begun = begun, begun + 1 end
        if node == here then return numbers[group] end
        seen[group] = (seen[group] or 0) + 1
    end
end

-- The variables of the tasks on one node. `order` is that of the nodes, unless it is Flux's.
function network.variables (here, nodes, order, described)
    local size, level = described.segment, network.segment_level (described.levels)
    return {
        FLUX_TOPO_NETWORK = path_text (nodes[here].path),
        FLUX_TOPO_SEGMENT = size and tostring (segment_of (here, nodes, order, size, level)),
    }
end

return network
