-- Number the tasks so that those of each domain of the network are consecutive.
--
-- Every shell of a job works this out alone, so it may rest only on R and the jobspec.

local part = ...

-- Flux drops a PMI_process_mapping of over 1,024 characters with a warning, and some MPIs fail
-- without it. The line that carries it to a task is kept within as many.
local PMI_LIMIT = 1024
local OUR_LIMIT = PMI_LIMIT - #"cmd=get_result rc=0 value=\n\0"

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

-- The blocks of an RFC 34 task map, each as "first node,nodes,tasks on each".
local function blocks_of (order, counts)
    local blocks, first = {}, 1
    for at, node in ipairs (order) do
        if order[at + 1] ~= node + 1 or counts[node + 1] ~= counts[node] then
            local size = at - first + 1
            blocks[#blocks + 1] = ("%d,%d,%d"):format (node - size, size, counts[node])
            first = at + 1
        end
    end
    return blocks
end

local function pmi_mapping (blocks)
    return "(vector,(" .. table.concat (blocks, "),(") .. "))"
end

-- Whether the job would have a PMI_process_mapping, if it kept Flux's order.
local function has_mapping (counts)
    local simple, ascending = shell.options["pmi-simple"], {}
    if shell.options.pmi == "off" then return false end
    if type (simple) == "table" and (simple.nomap or 0) ~= 0 then return false end
    for node = 1, #counts do ascending[node] = node end
    return #pmi_mapping (blocks_of (ascending, counts)) <= PMI_LIMIT
end

-- Set the task map, and return the order of the nodes; or nothing, where Flux's order stands.
-- If the map for all levels is too long, one for fewer may do.
return function (info, nodes)
    local counts, limited
    for bottom = #nodes[1].path, 1, -1 do
        for _, top in ipairs (bottom > 1 and { 1, bottom } or { 1 }) do
            local order = gathered (nodes, top, bottom)
            if is_ascending (order) then return nil end
            if not counts then
                counts = part "count".by_default (info)
                limited = has_mapping (counts)
            end
            local blocks = blocks_of (order, counts)
            if not limited or #pmi_mapping (blocks) <= OUR_LIMIT then
                local map = "[[" .. table.concat (blocks, ",1],[") .. ",1]]"
                shell.options.taskmap = { scheme = "manual", value = map }
                return order
            end
        end
    end
end
