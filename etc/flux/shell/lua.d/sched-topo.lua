-- Job shell plugin: give each task its own part of the placement that sched-topo wrote into R.
--
-- Flux's affinity plugins do the binding. This file runs before them and turns "per-task" into
-- an explicit map. Its parts are in the folder sched-topo beside it. A job that another
-- scheduler placed, as under a Flux that is too old for ours, loads none of them.

local MARK = "FLUX_TOPO_SET" -- lists the variables set here that are not named FLUX_TOPO_*
local LONGEST_CORE_LIST = 127 -- Flux's own binding cuts a longer one short
local TRUE = { ["1"] = true, ["true"] = true, yes = true, on = true }
local THIS_FILE = debug.getinfo (1, "S").source:sub (2)

local parts = {}

-- Load one of the parts, which gets this function as its argument. This file may be a link.
local function part (name)
    if not parts[name] then
        local path = "/sched-topo/" .. name .. ".lua"
        local chunk = loadfile (THIS_FILE:match ("(.*)/") .. path)
            or assert (loadfile (require ("posix").realpath (THIS_FILE):match ("(.*)/") .. path))
        parts[name] = chunk (part)
    end
    return parts[name]
end

-- A job submitted from inside another has that job's environment.
local function forget_inherited ()
    for name, value in (shell.getenv (MARK) or ""):gmatch ("([%w_]+)=(%S*)") do
        if shell.getenv (name) == value then shell.unsetenv (name) end
    end
    for name in pairs (shell.getenv ()) do
        if name:match ("^FLUX_TOPO_") then shell.unsetenv (name) end
    end
end

-- A stock scheduler passes on its parent's record, which has another job's id.
local function our_record (R)
    -- The key has its other name while sched-topo is unloaded.
    local scheduling = type (R) == "table" and (R.scheduling or R["scheduling-aside"])
    local record = type (scheduling) == "table" and scheduling.topo
    local job = type (record) == "table" and "job-" .. tostring (record.job)
    return job == os.getenv ("FLUX_KVS_NAMESPACE") and record
end

-- This node's group in the record, and its cores and GPUs in R.
local function find_group (info, record)
    local idset, ranks = part "idset", {}
    for n, entry in ipairs (info.R.execution.R_lite) do ranks[n] = entry.rank end
    local rank = idset.nth (ranks, info.rank)
    for _, entry in ipairs (info.R.execution.R_lite) do
        for _, group in ipairs (idset.contains (entry.rank, rank) and record.groups or {}) do
            if idset.contains (group.ranks, rank) then return group, entry.children end
        end
    end
end

-- One of the job's topo flags: true or false, or nil if it is not given.
local function flag (jobspec, name)
    local topo = jobspec.attributes.system.topo
    if type (topo) ~= "table" or topo[name] == nil then return nil end
    return TRUE[tostring (topo[name]):lower ()] or false
end

local function wants_membind (jobspec)
    if not flag (jobspec, "membind") then return false end
    if not tostring (jobspec.tasks[1].command[4]):match ("membind%.py$") then
        shell.die ("sched-topo: topo.membind cannot bind memory as a bare attribute; submit with"
            .. " --topo-membind, or drop it and start the command with numactl --membind")
    end
    return true
end

-- An affinity map, unless some task has nothing to be bound to. Further tasks reuse it in turn.
local function map_of (tasks, key)
    local sets = {}
    for n, task in ipairs (tasks) do
        if task[key] == "" then return nil end
        sets[n] = task[key]
    end
    return "map:" .. table.concat (sets, ";")
end

-- Set cpu-affinity, which is a mode after any of "dry-run" and "verbose".
local function bind_cpus (node, by_task, flux_would_err)
    local prefix, mode = "", tostring (shell.options["cpu-affinity"] or "")
    while true do
        local word, rest = mode:match ("^([%a-]+),?(.*)$")
        if word ~= "dry-run" and word ~= "verbose" then break end
        prefix, mode = prefix .. word .. ",", rest
    end
    local default, map = mode == "" or mode == "on", nil
    if mode == "per-task" or (default and by_task) then
        map = map_of (node.tasks, "cpus") or "per-task"
    elseif default and flux_would_err then
        map = map_of ({ node.whole }, "cpus")
    end
    if map then shell.options["cpu-affinity"] = prefix .. map end
end

-- Set gpu-affinity. Returns what the tasks see in turn, or nil if the user has chosen.
local function bind_gpus (node, by_task, torch)
    local mode = shell.options["gpu-affinity"] or "on"
    -- Without this, a share that is submitted from a job with no GPU would inherit its empty list.
    if mode == "off" and node.whole.share > 0 and shell.getenv ("CUDA_VISIBLE_DEVICES") == "-1" then
        mode = "on"
    end
    -- LOCAL_RANK would count to the GPUs of other jobs.
    if mode == "off" and torch then mode, shell.options["gpu-affinity"] = "on", "on" end
    if mode ~= "on" and mode ~= "per-task" then return nil end
    local own = by_task or node.whole.share > 0
    local seen = own and node.tasks or { node.whole }
    local map = map_of (seen, "gpus")
    if map and (own or node.trimmed) then shell.options["gpu-affinity"] = map end
    for _, sight in ipairs (seen) do sight.set_by_flux = map ~= nil end
    return seen
end

-- Whether the job would run wrongly without this plugin, and not only lack some variables.
local function depends_on_us (info, record)
    local affinity = tostring (shell.options["cpu-affinity"])
    -- Shells that disagree on the task map would give some tasks the same rank.
    if info.size > 1 or record.bind or record.pools or affinity:match ("per%-task") then
        return true
    end
    local group = record.groups[1]
    return group.held or group.places or record["nic-env"] or flag (info.jobspec, "membind")
        or flag (info.jobspec, "torch") or info.R.execution.R_lite[1].children.gpu
end

-- Run a step. If it fails, the job ends, unless Flux's own binding is all that it needs.
local function guarded (step)
    local ok, problem = pcall (step)
    if ok then return end
    local is_known, is_needed = pcall (function ()
        local info = shell.info
        local record = our_record (info.R)
        return record and depends_on_us (info, record)
    end)
    problem = "sched-topo: " .. tostring (problem)
    if is_known and not is_needed then return shell.log_error (problem) end
    shell.die (problem .. "; the job's tasks would not get their binding or their devices."
        .. " The admin should reinstall fluxsched-py on this node, or report this as its bug")
end

-- Put the tasks in the network's order, and return the variables of those on this node. An
-- instance's brokers keep the order of its R; it is the jobs inside that are reordered.
local function follow_network (info, record)
    local network = part "network"
    local nodes = network.groups_of_nodes (info.R, record.network.groups)
    local ours_to_order = info.size > 1 and not record.instance and not shell.options.taskmap
    local levels = record.network.levels
    local whole = record.network.segment and network.segment_level (levels) or #levels
    local order, is_whole = nil, true
    if ours_to_order then order, is_whole = part "order" (info, nodes, whole) end
    if record.network.segment and not is_whole and info.rank == 0 then
        shell.log_error ("sched-topo: the task map is too long for PMI, so a segment's tasks are"
            .. " not consecutive; go by FLUX_TOPO_SEGMENT, or submit with -o pmi=off")
    end
    return network.variables (info.rank + 1, nodes, order, record.network)
end

-- A site's resource type may be named "network" or "segment". It keeps its variable.
local function export_network (variables)
    for name, value in pairs (variables) do
        if not task.getenv (name) then
            task.setenv (name, value)
        elseif task.info.rank == 0 then
            shell.log_error ("sched-topo: " .. name .. " holds the site's resource of that name")
        end
    end
end

-- Whether a job that named no number of nodes got whole ones, and leaves its task map to us.
local function got_whole_nodes (info, record)
    local chosen = shell.options.taskmap or shell.options["per-resource"]
    return record.groups[2] and record.groups[1].cpus and not chosen
        and info.jobspec.resources[1].type ~= "node"
end

local function main ()
    forget_inherited ()
    local info = shell.info
    local record = our_record (info.R)
    if not record then return end
    if got_whole_nodes (info, record) then part "slots" (info, record) end
    local in_network = record.network and follow_network (info, record) or {}
    local group, ids = find_group (info, record)
    assert (group, "the record in R lacks this node")

    local bind = record.bind and not record.instance
    local own_gpus = bind or shell.options["gpu-affinity"] == "per-task"
    local ntasks, trims = part "count".here (info)
    local node = part "divide" (record, group, ids, own_gpus, ntasks, trims)
    local torch = not record.instance and flag (info.jobspec, "torch") and part "torch"
    local membind = not record.instance and wants_membind (info.jobspec)
    -- Flux trims cores and GPUs apart, and in a nested instance may not number cores as R does.
    local flux_would_err = node.trimmed or record.nested or #ids.core > LONGEST_CORE_LIST
    local beside_gpu = torch and flag (info.jobspec, "bind") ~= false
    bind_cpus (node, bind or membind or group.places or beside_gpu, flux_would_err)
    local seen = bind_gpus (node, own_gpus, torch)
    local order_of = torch and torch.orders (node, ntasks, group["gpu-distances"] or {})

    local all_gpus = node.whole.gpus .. "," .. (ids.gpu or "")
    local environment = part "environment" (record, group, all_gpus)
    local function export ()
        local n, marks = task.info.localid, { "1" }
        local mine, sight = node.tasks[n % #node.tasks + 1], seen and seen[n % #seen + 1]
        local set = environment (mine, sight, torch and order_of (n))
        if torch then torch.add_variables (set, info) end
        for name, value in pairs (set) do
            task.setenv (name, value)
            table.insert (marks, name .. "=" .. value)
        end
        export_network (in_network)
        task.setenv (MARK, table.concat (marks, " "))
    end
    local handlers = { { topic = "task.init", fn = function () guarded (export) end } }
    if torch then
        handlers[2] = { topic = "shell.init", fn = function () guarded (part "rendezvous".offer) end }
    end
    plugin.register { name = "sched-topo", handlers = handlers }
end

guarded (main)
