-- A task's OpenMP variables: a thread and a place for each of its cores.

local part = ...
local idset = part "idset"

-- `places` has the CPUs of each core of the job on this node, and is empty if they are not known.
return function (places, mine)
    local own, found = {}, {}
    for _, cpu in ipairs (idset.members (mine.cpus)) do own[cpu] = true end
    for _, place in ipairs (places) do
        local cpus = idset.members (place)
        if own[cpus[1]] then table.insert (found, "{" .. table.concat (cpus, ",") .. "}") end
    end
    if not found[1] then
        return { OMP_NUM_THREADS = tostring (#idset.members (mine.cores)), OMP_PLACES = "cores" }
    end
    return { OMP_NUM_THREADS = tostring (#found), OMP_PLACES = table.concat (found, ",") }
end
