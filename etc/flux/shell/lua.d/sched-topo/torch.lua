-- The ranks that a PyTorch program reads, and an order of the GPUs that makes them right.
--
-- A program opens the GPU that LOCAL_RANK counts to, and leaves a node's chores to LOCAL_RANK 0.
-- Both hold only if a task sees more GPUs than its own. So every task sees all that the job has
-- on the node, as under torchrun, in an order that puts its own GPU at its LOCAL_RANK.

local part = ...
local idset = part "idset"

-- Where several are set, the earlier one picks from the later one's GPUs.
local FILTERS = {
    "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK",
}

local torch = {}

-- A task's GPUs, the nearest to its NUMA nodes first.
local function nearest_first (mine, distances)
    local gpus, far = idset.members (mine.gpus), {}
    for _, gpu in ipairs (gpus) do
        far[gpu] = 0
        for _, numa in ipairs (idset.members (mine.numa)) do
            far[gpu] = far[gpu] + ((distances[tostring (gpu)] or {})[tostring (numa)] or 0)
        end
    end
    table.sort (gpus, function (a, b) return far[a] < far[b] or far[a] == far[b] and a < b end)
    return gpus
end

-- For each task, the one of its GPUs that the fewest others took. Those with less choice go first.
local function first_choices (hands)
    local turns, firsts, takers = {}, {}, {}
    for n = 1, #hands do turns[n] = n end
    table.sort (turns, function (a, b)
        return #hands[a] < #hands[b] or #hands[a] == #hands[b] and a < b
    end)
    for _, n in ipairs (turns) do
        local best = hands[n][1]
        for _, gpu in ipairs (hands[n]) do
            if (takers[gpu] or 0) < (takers[best] or 0) then best = gpu end
        end
        if best then firsts[n], takers[best] = best, (takers[best] or 0) + 1 end
    end
    return firsts
end

-- The job's GPUs on the node: each task's first, then each task's second, and so on.
local function in_turns (hands, firsts, every)
    local order, listed = {}, {}
    local function add (gpu)
        if not gpu or listed[gpu] then return false end
        listed[gpu], order[#order + 1] = true, gpu
        return true
    end
    for n = 1, #hands do add (firsts[n]) end
    for _ = 2, #every do
        for _, hand in ipairs (hands) do
            for _, gpu in ipairs (hand) do
                if add (gpu) then break end
            end
        end
    end
    for _, gpu in ipairs (every) do add (gpu) end
    return order
end

-- LOCAL_RANK must count to a GPU that the task sees, and a runtime refuses a list that names one
-- twice. So tasks beyond the GPUs repeat numbers, but 0 only where there is no other.
local function local_rank (id, visible)
    if visible == 0 or id < visible then return id end
    return visible == 1 and 0 or 1 + (id - 1) % (visible - 1)
end

-- A function that gives a task, by its local id, the ids of the GPUs that it sees in their order.
function torch.orders (node, ntasks, distances)
    local hands = {}
    for n = 1, ntasks do
        hands[n] = nearest_first (node.tasks[(n - 1) % #node.tasks + 1], distances)
    end
    local firsts = first_choices (hands)
    local common = in_turns (hands, firsts, idset.members (node.whole.gpus))
    return function (id)
        local own, at, order = firsts[id + 1], local_rank (id, #common) + 1, {}
        for n, gpu in ipairs (common) do order[n] = gpu == own and common[at] or gpu end
        if own then order[at] = own end
        return order
    end
end

-- How many GPUs the task will see, once the variables in `set` are added to its own.
local function visible_gpus (set)
    for _, name in ipairs (FILTERS) do
        local list = set[name] or task.getenv (name)
        if list and list ~= "-1" then return select (2, list:gsub ("[^,]+", "")) end
    end
    return 0
end

-- Add to the variables that the task which is about to start will get.
function torch.add_variables (set, info)
    local host, port = part "rendezvous".place ()
    set.RANK, set.WORLD_SIZE = task.info.rank, info.ntasks
    set.LOCAL_RANK = local_rank (task.info.localid, visible_gpus (set))
    set.LOCAL_WORLD_SIZE = shell.rankinfo.ntasks
    set.MASTER_ADDR = host
    if not task.getenv ("MASTER_PORT") then set.MASTER_PORT = port end
end

return torch
