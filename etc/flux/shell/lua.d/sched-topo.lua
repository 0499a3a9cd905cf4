-- Job shell plugin: give each task its own slot of the placement that sched-topo wrote into R.
--
-- Flux's affinity plugins do the binding. This file runs before them and turns "per-task" into
-- an explicit map. It never reads shell.rankinfo, which the shell would cache before --taskmap
-- is applied: a map is reused in turn by however many tasks there are.

local MARK = "FLUX_TOPO_SET" -- lists the variables set here that are not named FLUX_TOPO_*
local WHOLE_GPU = 360360000
local LONGEST_CORE_LIST = 127 -- Flux's own binding cuts a longer one short
local VISIBLE = { amd = "ROCR_VISIBLE_DEVICES", intel = "ZE_AFFINITY_MASK" }
local SECOND_FILTERS = { "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL" }

local function ranges (text, into)
    into = into or {}
    for first, last in (text or ""):gmatch ("(%d+)%-?(%d*)") do
        table.insert (into, { tonumber (first), tonumber (last) or tonumber (first) })
    end
    return into
end

local function ascending (list)
    table.sort (list, function (a, b) return a[1] < b[1] end)
    return list
end

-- The union of idsets, as ranges or with every id spelled out.
local function union (texts, spelled)
    local all, merged, terms = {}, {}, {}
    for _, text in ipairs (texts) do ranges (text, all) end
    for _, range in ipairs (ascending (all)) do
        local last = merged[#merged]
        if last and range[1] <= last[2] + 1 then
            last[2] = math.max (last[2], range[2])
        else
            table.insert (merged, range)
        end
    end
    for _, range in ipairs (merged) do
        if spelled or range[1] == range[2] then
            for id = range[1], range[2] do table.insert (terms, id) end
        else
            table.insert (terms, range[1] .. "-" .. range[2])
        end
    end
    return table.concat (terms, ",")
end

local function contains (text, id)
    for _, range in ipairs (ranges (text)) do
        if range[1] <= id and id <= range[2] then return true end
    end
    return false
end

local function broker_rank (info)
    local all, left = {}, info.rank
    for _, entry in ipairs (info.R.execution.R_lite) do ranges (entry.rank, all) end
    for _, range in ipairs (ascending (all)) do
        if range[1] + left <= range[2] then return range[1] + left end
        left = left - (range[2] - range[1] + 1)
    end
end

local function add_once (list, value)
    if not list[value] then
        list[value] = true
        table.insert (list, value)
    end
end

-- Some slots as one task sees them.
local function combine (slots, first, last)
    local lists = { cpus = {}, numa = {}, gpus = {}, ordinals = {}, nics = {}, vendors = {} }
    local task = { items = {}, counts = {}, memory = 0, share = 0 }
    for n = first, last do
        local slot = slots[n]
        for _, key in ipairs { "cpus", "numa", "gpus" } do table.insert (lists[key], slot[key] or "") end
        table.insert (lists.ordinals, slot.ordinals or slot.gpus or "")
        task.renumbered = task.renumbered or slot.ordinals ~= nil
        if slot.gpus then add_once (lists.vendors, slot.vendor or "nvidia") end
        for nic in (slot.nic or ""):gmatch ("[^,]+") do add_once (lists.nics, nic) end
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
    task.cpus, task.numa = union (lists.cpus), union (lists.numa)
    task.gpus, task.ordinals = union (lists.gpus, true), union (lists.ordinals, true)
    task.nics = lists.nics
    task.vendor = #lists.vendors == 1 and lists.vendors[1] or nil
    return task
end

-- One entry for each slot, or fewer if the job says how many tasks a node has.
local function divide (slots, whole, instance)
    local wanted, per = #slots, shell.options["per-resource"]
    if type (per) == "table" and per.type == "node" then
        wanted = math.min (wanted, math.max (1, tonumber (per.count) or 1))
    end
    if instance and wanted == 1 then return { whole } end
    local tasks = {}
    for n = 1, wanted do
        local first, last = math.floor ((n - 1) * #slots / wanted), math.floor (n * #slots / wanted)
        tasks[n] = combine (slots, first + 1, last)
    end
    return tasks
end

-- An affinity map, unless some task has nothing to be bound to.
local function map_of (tasks, key)
    local sets = {}
    for n, task in ipairs (tasks) do
        if task[key] == "" then return nil end
        sets[n] = task[key]
    end
    return "map:" .. table.concat (sets, ";")
end

-- cpu-affinity is a mode, after any of "dry-run" and "verbose".
local function cpu_option ()
    local prefix, mode = "", tostring (shell.options["cpu-affinity"] or "")
    while true do
        local word, rest = mode:match ("^([%a-]+),?(.*)$")
        if word ~= "dry-run" and word ~= "verbose" then break end
        prefix, mode = prefix .. word .. ",", rest
    end
    return prefix, mode == "" and "on" or mode
end

local function nic_variables (libraries, nics)
    local found, all, first = {}, table.concat (nics, ","), nics[1]
    local slingshot, efa = first:match ("^cxi"), first:match ("^rdmap") or first:match ("^efa")
    for _, library in ipairs (libraries) do
        if library == "libfabric" then
            local name = slingshot and "FI_CXI_DEVICE_NAME" or efa and "FI_EFA_IFACE"
            found[name or "FI_VERBS_DEVICE_NAME"] = name and all or first
        elseif library == "ucx" and not slingshot then
            found.UCX_NET_DEVICES = table.concat (nics, ":1,") .. ":1"
        elseif library == "nccl" and not slingshot and not efa then
            found.NCCL_IB_HCA = "=" .. all
        end
    end
    return found
end

local function variable (kind)
    return "FLUX_TOPO_" .. kind:upper ():gsub ("[^A-Z0-9]", "_")
end

local function export_grants (mine, record, held)
    local values = { CPUS = mine.cpus, NUMA = mine.numa, GPUS = mine.gpus }
    values.NIC = table.concat (mine.nics, ",")
    if mine.memory > 0 then values.MEM = ("%.0fM"):format (mine.memory) end
    if mine.share > 0 then values.GPU_SHARE = ("%.6g"):format (mine.share / WHOLE_GPU) end
    for kind, names in pairs (mine.items) do values[kind] = table.concat (names, ",") end
    for kind, amount in pairs (mine.counts) do
        values[kind] = ("%.0f"):format (math.min (amount, held.counts[kind]))
    end
    for kind, amount in pairs (record.pools or {}) do values[kind] = ("%.0f"):format (amount) end
    for kind, value in pairs (values) do task.setenv (variable (kind), value) end
end

-- Name the GPUs in the one variable that their vendor's runtime reads.
local function export_gpus (seen, record, set)
    if seen.share > 0 or (seen.renumbered and seen.vendor) then
        task.setenv ("CUDA_VISIBLE_DEVICES", seen.ordinals)
    end
    local name, ids = VISIBLE[seen.vendor or ""], task.getenv ("CUDA_VISIBLE_DEVICES")
    -- A nested instance's stock scheduler would put its own filter on top of a vendor's.
    if name and ids and record["visible-devices"] ~= "cuda" and not record.instance then
        for _, other in ipairs (SECOND_FILTERS) do task.unsetenv (other) end
        set[name] = ids
    end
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

-- Our record and this node's group in it. A stock scheduler passes on its parent's record.
local function find_group (info)
    local record = type (info.R.scheduling) == "table" and info.R.scheduling.topo
    if type (record) ~= "table" or os.getenv ("FLUX_KVS_NAMESPACE") ~= "job-" .. tostring (record.job) then
        return nil
    end
    local rank = broker_rank (info)
    for _, entry in ipairs (info.R.execution.R_lite) do
        for _, group in ipairs (contains (entry.rank, rank) and record.groups or {}) do
            if contains (group.ranks, rank) then return record, group, entry.children end
        end
    end
end

local function wants_membind (jobspec)
    local topo = jobspec.attributes.system.topo
    local asked = type (topo) == "table" and tostring (topo.membind):lower ()
    return asked == "1" or asked == "true" or asked == "yes" or asked == "on"
end

local function main ()
    forget_inherited ()
    local info = shell.info
    local record, group, ids = find_group (info)
    if not record then return end

    local whole = combine (group.slots, 1, #group.slots)
    whole.cpus = group.cpus or whole.cpus
    whole.gpus = union ({ whole.gpus, ids.gpu or "" }, true)
    local tasks = divide (group.slots, whole, record.instance)

    local membind = wants_membind (info.jobspec) and not record.instance
    if membind and not tostring (info.jobspec.tasks[1].command[4]):match ("membind%.py$") then
        shell.log_error ("topo.membind has no effect unless it is given to a flux command")
    end
    local bind = record.bind and not record.instance
    local prefix, mode = cpu_option ()
    local map
    if mode == "per-task" or (mode == "on" and (bind or membind)) then
        map = map_of (tasks, "cpus") or "per-task"
    elseif mode == "on" and (record.nested or #ids.core > LONGEST_CORE_LIST) then
        -- In a nested instance, Flux may number the cores differently from R.
        map = map_of ({ whole }, "cpus")
    end
    if map then shell.options["cpu-affinity"] = prefix .. map end

    mode = shell.options["gpu-affinity"] or "on"
    local own_gpus = mode == "per-task" or (mode == "on" and (bind or whole.share > 0))
    if own_gpus and ids.gpu then shell.options["gpu-affinity"] = map_of (tasks, "gpus") or mode end

    plugin.register {
        name = "sched-topo",
        handlers = { {
            topic = "task.init",
            fn = function ()
                local mine, set, marks = tasks[task.info.localid % #tasks + 1], {}, { "1" }
                export_grants (mine, record, group.held)
                if own_gpus or mode == "on" then export_gpus (own_gpus and mine or whole, record, set) end
                if mine.nics[1] and not record.instance then
                    for name, value in pairs (nic_variables (record["nic-env"] or {}, mine.nics)) do
                        if not task.getenv (name) then set[name] = value end
                    end
                end
                for name, value in pairs (set) do
                    task.setenv (name, value)
                    table.insert (marks, name .. "=" .. value)
                end
                task.setenv (MARK, table.concat (marks, " "))
            end,
        } },
    }
end

-- The job is better run with Flux's own binding than not at all.
local ok, problem = pcall (main)
if not ok then shell.log_error ("sched-topo: " .. tostring (problem):gsub ("%%", "%%%%")) end
