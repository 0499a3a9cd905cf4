-- Divide an exclusive node anew, for a number of tasks that the scheduler could not know.
--
-- The rules are those of engine/node/tasks.py: a task gets as many cores and GPUs as Flux would
-- give it, the nearest cores go first, and no task ends up further from its GPUs than Flux's
-- ascending order would leave it. A *place* is a run of cores in the layout, and a *hand* is
-- the GPUs of a task, by their positions in the layout.

local ROUNDS = 8

-- The places, each a list of its cores, and all the cores.
local function read (layout)
    local places, cores = {}, {}
    for at, run in ipairs (layout.cores) do
        local size, first, step, numa, nic, far = run[1], run[2], run[3], run[4], run[5], run[6]
        local place = { far = far, nic = nic }
        places[at] = place
        for n = 1, size do
            local function moved (cpu) return ("%d"):format (cpu + (n - 1) * step) end
            place[n] = { cpus = (first:gsub ("%d+", moved)), numa = numa, place = place }
            table.insert (cores, place[n])
        end
    end
    return places, cores
end

local function distance (place, hand, least)
    local sum = 0
    for _, gpu in ipairs (hand) do sum = sum + math.max (least or 0, place.far[gpu]) end
    return sum / #hand
end

local function total_distance (cores, hand)
    local sum = 0
    for _, core in ipairs (cores) do sum = sum + distance (core.place, hand, 10) end
    return sum
end

local function before (a, b)
    for n = 1, #a do
        if a[n] ~= b[n] then return a[n] < b[n] end
    end
    return false
end

-- Equally many neighbours in this list for each task, or one each while they last.
local function hands_of (gpus, ntasks, spread)
    local count, hands = math.min (ntasks, #gpus), {}
    local size = math.floor (#gpus / count)
    local choices = spread and math.floor (#gpus / size) or count
    for n = 1, count do
        hands[n] = {}
        local start = math.floor ((n - 1) * choices / count) * size
        for at = 1, size do hands[n][at] = gpus[start + at] end
        table.sort (hands[n])
    end
    table.sort (hands, before)
    return hands
end

local function by_place (gpus, places)
    local keys, sorted = {}, {}
    for _, gpu in ipairs (gpus) do
        for at, place in ipairs (places) do
            local key = { place.far[gpu], at, gpu }
            if not keys[gpu] or before (key, keys[gpu]) then keys[gpu] = key end
        end
        sorted[gpu] = gpu
    end
    table.sort (sorted, function (a, b) return before ({ keys[a][2], a }, { keys[b][2], b }) end)
    return sorted
end

-- The cores that each hand needs, nearest first. Rivals take turns, and keep to their own places.
local function nearest_first (places, hands, needs, favoured)
    local amounts, got, used, taken = {}, {}, {}, {}
    for h = 1, #hands do amounts[h], got[h], taken[h] = {}, 0, {} end
    while true do
        local best
        for h, hand in ipairs (hands) do
            for at, place in ipairs (got[h] < needs[h] and places or {}) do
                local claim = amounts[h][at] and 0 or used[at] and 2 or 1
                local far = distance (place, hand) - favoured[h]
                local key = { far, got[h], taken[h][1] or 0, h, claim, at }
                if (used[at] or 0) < #place and (not best or before (key, best)) then best = key end
            end
        end
        if not best then break end
        local h, at = best[4], best[6]
        if not amounts[h][at] then table.insert (taken[h], at) end
        amounts[h][at] = (amounts[h][at] or 0) + 1
        got[h], used[at] = got[h] + 1, (used[at] or 0) + 1
    end
    local cores, given = {}, {}
    for h = 1, #hands do
        cores[h] = {}
        for _, at in ipairs (taken[h]) do
            for _ = 1, amounts[h][at] do
                given[at] = (given[at] or 0) + 1
                table.insert (cores[h], places[at][given[at]])
            end
        end
    end
    return cores
end

-- Each task's cores and hand. With fewer GPUs than tasks, task i uses GPU i modulo their number.
local function beside_gpus (places, runs, gpus, can_deal)
    local ascending = hands_of (gpus, #runs, false)
    if not can_deal then return runs, ascending end
    for _, hands in ipairs { hands_of (by_place (gpus, places), #runs, true), ascending } do
        local needs, favoured = {}, {}
        for n, run in ipairs (runs) do
            local h = (n - 1) % #hands + 1
            needs[h], favoured[h] = (needs[h] or 0) + #run, 0
        end
        for _ = 1, ROUNDS do
            local taken, dealt, fair = nearest_first (places, hands, needs, favoured), {}, true
            for n, run in ipairs (runs) do
                local h = (n - 1) % #hands + 1
                dealt[n] = {}
                for at = 1, #run do dealt[n][at] = table.remove (taken[h], 1) end
                local ours = total_distance (dealt[n], hands[h])
                if #runs <= #gpus and ours > total_distance (run, ascending[h]) then
                    favoured[h], fair = 2 * favoured[h] + 1, false
                end
            end
            if fair then return dealt, hands end
        end
    end
    return runs, ascending
end

-- For each run of cores, the GPUs that are nearest to some core of it.
local function nearest_gpus (runs, gpus)
    local hands = {}
    for n, run in ipairs (runs) do
        local far, least = {}, math.huge
        for _, gpu in ipairs (gpus) do
            for _, core in ipairs (run) do
                far[gpu] = math.min (far[gpu] or math.huge, core.place.far[gpu])
            end
            least = math.min (least, far[gpu])
        end
        hands[n] = {}
        for _, gpu in ipairs (gpus) do
            if far[gpu] == least then table.insert (hands[n], gpu) end
        end
    end
    return hands
end

-- For each task, a list of slots that hold one core or one GPU each.
return function (layout, ntasks, own_gpus, run_of)
    local places, cores = read (layout)
    local runs, gpus, hands = {}, {}, nil
    for n = 1, ntasks do runs[n] = run_of (cores, n, ntasks) end
    for n = 1, #layout.gpus do gpus[n] = n end
    if gpus[1] and (own_gpus or layout.asked > 0 or ntasks == #gpus) then
        -- Where every task sees all the GPUs, task i is taken to open the i-th.
        while not own_gpus and ntasks > 1 and #gpus > ntasks * math.max (1, layout.asked) do
            table.remove (gpus)
        end
        runs, hands = beside_gpus (places, runs, gpus, ntasks <= #cores)
    else
        hands = nearest_gpus (runs, gpus)
    end
    for n, run in ipairs (runs) do
        if not gpus[1] then table.insert (run, { nic = run[1].place.nic }) end
        for _, at in ipairs (hands[(n - 1) % #hands + 1]) do
            table.insert (run, { gpus = tostring (layout.gpus[at][1]), nic = layout.gpus[at][3] })
        end
    end
    return runs
end
