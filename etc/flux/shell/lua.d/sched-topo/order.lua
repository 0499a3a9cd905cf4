-- Number the tasks so that those of each domain of the network are consecutive.
--
-- Every shell of a job works this out alone, so it may rest only on R and the jobspec.

local part = ...

-- The shell puts the map into PMI twice, and a value there has at most 1,024 bytes. If the key
-- flux.taskmap is longer, the job fails. PMI_process_mapping is the shorter of the two.
local LONGEST_MAP = 1024 - #'{"version":1,"map":}\0'

local function flatten (domain, order)
    for _, member in ipairs (domain) do
        if type (member) == "table" then flatten (member, order) else order[#order + 1] = member end
    end
    return order
end

-- The nodes, with each domain of the levels from top to bottom kept together. Siblings go by their
-- first nodes. So task 0 stays on the job's first host, where launch scripts look for it.
local function gathered (nodes, top, bottom)
    local root, domains, homes = {}, {}, {}
    for node, group in ipairs (nodes) do
        if not homes[group] then
            local above = root
            for level = top, bottom do
                local key = table.concat (group.path, "\0", 1, level)
                if not domains[key] then
                    domains[key] = {}
                    table.insert (above, domains[key])
                end
                above = domains[key]
            end
            homes[group] = above
        end
        table.insert (homes[group], node)
    end
    return flatten (root, {})
end

local function is_ascending (order)
    for at, node in ipairs (order) do
        if node ~= at then return false end
    end
    return true
end

-- An RFC 34 task map: a block for each run of neighbours that have equally many tasks.
local function map_of (order, counts)
    local blocks, size = {}, 0
    for at, node in ipairs (order) do
        size = size + 1
        if order[at + 1] ~= node + 1 or counts[node + 1] ~= counts[node] then
            table.insert (blocks, ("[%d,%d,%d,1]"):format (node - size, size, counts[node]))
            size = 0
        end
    end
    return "[" .. table.concat (blocks, ",") .. "]"
end

local function pmi_gets_map ()
    local simple = shell.options["pmi-simple"]
    local nomap = type (simple) == "table" and (simple.nomap or 0) ~= 0
    return shell.options.pmi ~= "off" and not nomap
end

-- Set the task map, and return the order of the nodes; or nothing, where Flux's order stands.
-- If the map for all levels is too long, one for fewer may do. Level `whole` holds the segments,
-- so no lower level is kept together without it. The second result says whether it is itself.
return function (info, nodes, whole)
    local counts
    for bottom = #nodes[1].path, 1, -1 do
        for _, top in ipairs { 1, math.min (bottom, whole) } do
            local order = gathered (nodes, top, bottom)
            if is_ascending (order) then return nil, bottom >= whole end
            counts = counts or part "count".by_default (info)
            local map = map_of (order, counts)
            if #map <= LONGEST_MAP or not pmi_gets_map () then
                shell.options.taskmap = { scheme = "manual", value = map }
                return order, bottom >= whole
            end
        end
    end
end
