-- A task's variables: what it was granted, and the names by which libraries know its devices.

local part = ...
local idset = part "idset"

local WHOLE_GPU = 360360000
local VISIBLE = { amd = "ROCR_VISIBLE_DEVICES", intel = "ZE_AFFINITY_MASK" }
local SECOND_FILTERS = { "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL" }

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
    for kind, value in pairs (values) do
        task.setenv ("FLUX_TOPO_" .. kind:upper ():gsub ("[^A-Z0-9]", "_"), value)
    end
end

local function nic_variables (libraries, nics, ports)
    local found, first, ucx, nccl = {}, nics[1], {}, {}
    local slingshot, efa = first:match ("^cxi"), first:match ("^rdmap") or first:match ("^efa")
    for n, nic in ipairs (nics) do
        ucx[n] = nic .. ":" .. (ports[nic] or 1)
        nccl[n] = ports[nic] and ucx[n] or nic
    end
    for _, library in ipairs (libraries) do
        if library == "libfabric" then
            -- The variable for verbs takes one name, and would hide the task's other NICs.
            local name = slingshot and "FI_CXI_DEVICE_NAME" or efa and "FI_EFA_IFACE"
                or not nics[2] and "FI_VERBS_DEVICE_NAME"
            if name then found[name] = table.concat (nics, ",") end
        elseif library == "ucx" and not slingshot then
            found.UCX_NET_DEVICES = table.concat (ucx, ",")
        elseif library == "nccl" and not slingshot and not efa then
            found.NCCL_IB_HCA = "=" .. table.concat (nccl, ",")
        end
    end
    return found
end

-- By id, the vendor of each GPU that the job has here, and the number that its runtime gives it.
local function describe_gpus (record, group, ids)
    local vendors, numbers, gpus, ordered = {}, {}, {}, {}
    for _, slot in ipairs (group.slots) do
        local ordinals = idset.members (slot.ordinals)
        for n, id in ipairs (idset.members (slot.gpus)) do
            vendors[id], numbers[id] = slot.vendor or "nvidia", ordinals[n]
            vendors.other = vendors[id]
        end
    end
    for _, gpu in ipairs (group.layout and group.layout.gpus or {}) do vendors[gpu[1]] = gpu[2] end
    for n, id in ipairs (idset.members (ids)) do
        local number = group.numbers and (group.numbers[tostring (id)] or id) or numbers[id] or id
        gpus[id] = { vendor = vendors[id] or vendors.other, number = number }
        ordered[n] = gpus[id]
    end
    if record.contained then -- a runtime counts only the GPUs that it can open
        local counted = {}
        table.sort (ordered, function (a, b) return a.number < b.number end)
        for _, gpu in ipairs (ordered) do
            gpu.number = counted[gpu.vendor] or 0
            counted[gpu.vendor] = gpu.number + 1
        end
    end
    return gpus
end

-- Name some GPUs in the one variable that their vendor's runtime reads. Unless an order of ids is
-- given, they keep that of the runtime.
local function export_gpus (ids, order, gpus, record, list, set)
    local vendor, numbers, names = nil, {}, {}
    for n, id in ipairs (order or idset.members (ids)) do
        if vendor and vendor ~= gpus[id].vendor then return end -- no one variable would do
        vendor, numbers[n] = gpus[id].vendor, gpus[id].number
    end
    if not order then table.sort (numbers) end
    for n, number in ipairs (numbers) do names[n] = list and list[number + 1] or number end
    names = names[1] and table.concat (names, ",") or "-1"
    -- A nested instance's stock scheduler would put its own filter on top of a vendor's.
    local own = VISIBLE[vendor] and record["visible-devices"] ~= "cuda" and not record.instance
    if own or (list and VISIBLE[vendor]) then
        for _, other in ipairs (SECOND_FILTERS) do task.unsetenv (other) end
    end
    if own then
        task.unsetenv ("CUDA_VISIBLE_DEVICES")
        set[VISIBLE[vendor]] = names
    elseif list and VISIBLE[vendor] then -- it is the instance's own list, and outlasts this job
        task.setenv (VISIBLE[vendor], table.concat (list, ","))
        task.setenv ("CUDA_VISIBLE_DEVICES", table.concat (numbers, ","))
    else
        task.setenv ("CUDA_VISIBLE_DEVICES", names)
    end
end

-- A function for task.init. It takes the task's part of the node, the part whose GPUs it sees,
-- and any list of GPUs to show it instead. It returns the variables that a job submitted by this
-- task must not inherit.
return function (record, group, all_gpus)
    local gpus = describe_gpus (record, group, all_gpus)
    return function (mine, seen, order)
        local set = {}
        local function unless_set (variables)
            for name, value in pairs (variables) do
                if not task.getenv (name) then set[name] = value end
            end
        end
        export_grants (mine, record, group.held)
        -- A value other than Flux's is the user's or another plugin's. Under containment, newer
        -- versions of Flux write positions instead of ids.
        local chosen = seen and seen.set_by_flux and not record.contained
            and task.getenv ("CUDA_VISIBLE_DEVICES") ~= seen.gpus
        if seen and next (gpus) and not chosen then
            export_gpus (seen.gpus, order, gpus, record, group["gpu-list"], set)
        end
        if mine.nics[1] and not record.instance then
            unless_set (nic_variables (record["nic-env"] or {}, mine.nics, group.ports or {}))
        end
        if group.places then unless_set (part "openmp" (group.places, mine)) end
        return set
    end
end
