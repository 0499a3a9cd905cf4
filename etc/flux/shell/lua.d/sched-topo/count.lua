-- How many tasks the shell will start on each node.
--
-- The shell cannot be asked. It would cache its answer, shell.rankinfo, from before --taskmap is
-- applied, and no plugin is called between that and the binding. So this works it out likewise.

local part = ...
local idset = part "idset"

local count = {}

-- The number of cores of each of the job's nodes, in rank order.
local function core_counts (R)
    local nodes, counts = {}, {}
    for _, entry in ipairs (R.execution.R_lite) do
        local cores = #idset.members (entry.children.core)
        for _, rank in ipairs (idset.members (entry.rank)) do
            table.insert (nodes, { rank, cores })
        end
    end
    table.sort (nodes, function (a, b) return a[1] < b[1] end)
    for n, node in ipairs (nodes) do counts[n] = node[2] end
    return counts
end

-- The nodes, largest first. This is a comb sort, since ties must fall as they do in the shell's.
local function largest_first (cores)
    local order, gap, swapped = {}, #cores, false
    for n = 1, #cores do order[n] = n end
    while gap > 1 or swapped do
        gap, swapped = math.max (1, math.floor (gap / 1.3)), false
        for n = 1, #order - gap do
            if cores[order[n]] < cores[order[n + gap]] then
                order[n], order[n + gap], swapped = order[n + gap], order[n], true
            end
        end
    end
    return order
end

-- Tasks go to the nodes in turn until each is full, and then the same again.
local function by_turns (cores, ntasks, nslots)
    local total, smallest, room, all_room = 0, math.huge, {}, 0
    for _, size in ipairs (cores) do
        total, smallest = total + size, math.min (smallest, size)
    end
    local each = math.max (1, math.min (smallest, math.floor (total / nslots)))
    for n, size in ipairs (cores) do
        room[n] = math.floor (size / each)
        all_room = all_room + room[n]
    end
    local tasks, left, turn = {}, ntasks % all_room, 1
    for n = 1, #cores do tasks[n] = math.floor (ntasks / all_room) * room[n] end
    local order = left > 0 and largest_first (cores)
    while left > 0 do
        for _, n in ipairs (order) do
            if left == 0 or room[n] < turn then break end
            tasks[n], left = tasks[n] + 1, left - 1
        end
        turn = turn + 1
    end
    return tasks
end

-- An RFC 34 task map: blocks in JSON or PMI's form, or each node's tasks between semicolons.
local function by_map (text, here)
    if not text:match ("^%s*[%[{(]") then
        local nodes = {}
        for tasks in (text .. ";"):gmatch ("(.-);") do table.insert (nodes, tasks) end
        return #idset.members (nodes[here])
    end
    local mine, blocks = 0, text:gsub ("%s", "")
    for first, nodes, each, times in blocks:gmatch ("[%[(](%d+),(%d+),(%d+),?(%d*)") do
        if first + 1 <= here and here <= first + nodes then
            mine = mine + each * (tonumber (times) or 1)
        end
    end
    return mine
end

-- Add the hosts of an RFC 29 hostlist to a list.
local function expand (text, hosts)
    local function protect (inside) return (inside:gsub (",", ";")) end
    for term in text:gsub ("%b[]", protect):gmatch ("[^,%s]+") do
        local prefix, ids, suffix = term:match ("^(.-)%[(.-)%](.*)$")
        if not prefix then table.insert (hosts, term) end
        for first, last in (ids or ""):gmatch ("(%d+)%-?(%d*)") do
            for id = tonumber (first), tonumber (last) or tonumber (first) do
                table.insert (hosts, prefix .. ("%0" .. #first .. "d"):format (id) .. suffix)
            end
        end
    end
    return hosts
end

-- Tasks go to the hosts that a file lists, in turn.
local function by_hostfile (path, R, here, ntasks)
    local file = io.open (path)
    local listed = expand (file and file:read ("*a") or "", {})
    if file then file:close () end
    local host, mine = expand (table.concat (R.execution.nodelist, ","), {})[here], 0
    for n, name in ipairs (listed) do
        if name == host then mine = mine + math.floor ((ntasks - n) / #listed) + 1 end
    end
    return mine
end

-- The number of tasks on each node, in rank order, if there is no task map.
function count.by_default (info)
    local cores, per, tasks = core_counts (info.R), shell.options["per-resource"], {}
    if not per then return by_turns (cores, info.ntasks, info.R.execution.nslots) end
    for n, size in ipairs (cores) do
        tasks[n] = (per.count or 1) * (per.type == "core" and size or 1)
    end
    return tasks
end

-- The number of tasks here, and whether the shell will then trim the node to one slot for each.
function count.here (info)
    local here, R = info.rank + 1, info.R
    local per, map = shell.options["per-resource"], shell.options["taskmap"]
    local nslots, top = R.execution.nslots, info.jobspec.resources[1]
    local mine
    if type (map) == "table" and map.scheme == "manual" then
        mine = by_map (tostring (map.value), here)
    elseif type (map) == "table" and map.scheme == "hostfile" then
        mine = by_hostfile (tostring (map.value), R, here, info.ntasks)
    else
        mine = count.by_default (info)[here]
    end
    local shares_nodes = top.type == "node" and not top.exclusive and info.size > 1
    -- The shell itself refuses a map that is wrong, so any count will do for one.
    return math.max (1, math.min (mine, info.ntasks)),
        info.jobspec.version == 1 and shares_nodes and not per and nslots > info.ntasks
end

return count
