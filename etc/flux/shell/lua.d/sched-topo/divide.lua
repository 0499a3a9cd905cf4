-- Divide a node's slots among its tasks. Usually there is one slot for each already.

local part = ...
local idset = part "idset"

local function add_once (list, value)
    if not list[value] then
        list[value] = true
        table.insert (list, value)
    end
end

-- Some slots as one task sees them.
local function combine (slots)
    local lists = { cores = {}, cpus = {}, numa = {}, gpus = {} }
    local task = { nics = {}, items = {}, counts = {}, memory = 0, share = 0 }
    for _, slot in ipairs (slots) do
        for key, list in pairs (lists) do table.insert (list, slot[key] or "") end
        for nic in (slot.nic or ""):gmatch ("[^,]+") do add_once (task.nics, nic) end
        for kind, names in pairs (slot.items or {}) do
            task.items[kind] = task.items[kind] or {}
            for _, name in ipairs (names) do add_once (task.items[kind], name) end
        end
        for kind, amount in pairs (slot.counts or {}) do
            task.counts[kind] = (task.counts[kind] or 0) + amount
        end
        for numa, mib in pairs (slot.memory or {}) do
            table.insert (lists.numa, numa)
            task.memory = task.memory + mib
        end
        for _, units in pairs (slot.shares or {}) do task.share = task.share + units end
    end
    for _, key in ipairs { "cores", "cpus", "numa" } do task[key] = idset.union (lists[key]) end
    task.gpus = table.concat (idset.members (table.concat (lists.gpus, ",")), ",")
    return task
end

-- The n-th of some nearly equal runs of a list, as hwloc cuts them. Too short a list is shared.
local function run_of (list, n, runs)
    local first, run = math.floor ((n - 1) * #list / runs) + 1, {}
    for at = first, math.max (first, math.floor (n * #list / runs)) do
        table.insert (run, list[at])
    end
    return run
end

-- The slots with the lowest cores, which are those that the shell keeps when it trims a node.
local function lowest (slots, wanted)
    local firsts, kept = {}, {}
    for n, slot in ipairs (slots) do firsts[n] = tonumber (slot.cores:match ("%d+")) end
    table.sort (firsts)
    for _, slot in ipairs (slots) do
        if tonumber (slot.cores:match ("%d+")) <= firsts[wanted] then table.insert (kept, slot) end
    end
    return kept
end

-- A slot for each of the tasks that double up on one, if it has a GPU for each of them.
local function with_own_gpus (slots, each)
    local copies = {}
    for _, slot in ipairs (slots) do
        local gpus = idset.members (slot.gpus)
        if #gpus < each then return slots end
        for n = 1, each do
            local own = { gpus = table.concat (run_of (gpus, n, each), ",") }
            table.insert (copies, setmetatable (own, { __index = slot }))
        end
    end
    return copies
end

-- A node's tasks, all that they have together, and whether that is less than R has.
return function (record, group, ids, own_gpus, ntasks, trims)
    local slots, tasks = group.slots, {}
    local trimmed = trims and ntasks < #slots
    if trimmed then slots = lowest (slots, ntasks) end
    local whole = combine (slots)
    if not trimmed then
        whole.cpus = group.cpus or whole.cpus
        whole.gpus = table.concat (idset.members (whole.gpus .. "," .. (ids.gpu or "")), ",")
    end
    local fresh = group.layout and ntasks ~= #slots
        and part "layout" (group.layout, ntasks, own_gpus, run_of)
    if not fresh and ntasks > #slots and ntasks % #slots == 0 then
        slots = with_own_gpus (slots, ntasks / #slots)
    end
    -- Spare tasks take slots in turn if that spreads them over GPUs, and else double up in place.
    local in_turn = not fresh and ntasks > #slots and slots[1].gpus ~= (slots[2] or slots[1]).gpus
    for n = 1, in_turn and #slots or ntasks do
        tasks[n] = combine (in_turn and { slots[n] } or run_of (slots, n, ntasks))
        if fresh then
            local place = combine (fresh[n])
            for _, key in ipairs { "cpus", "numa", "gpus", "nics" } do
                tasks[n][key] = place[key]
            end
        end
    end
    if record.instance and ntasks == 1 then tasks = { whole } end
    return { tasks = tasks, whole = whole, trimmed = trimmed }
end
