-- RFC 22 idsets, as text.

local idset = {}

-- The ranges of some idsets, ascending and joined.
local function ranges (texts)
    local all, joined = {}, {}
    for first, last in table.concat (texts, ","):gmatch ("(%d+)%-?(%d*)") do
        table.insert (all, { tonumber (first), tonumber (last) or tonumber (first) })
    end
    table.sort (all, function (a, b) return a[1] < b[1] end)
    for _, range in ipairs (all) do
        local last = joined[#joined]
        if last and range[1] <= last[2] + 1 then
            last[2] = math.max (last[2], range[2])
        else
            table.insert (joined, range)
        end
    end
    return joined
end

function idset.union (texts)
    local terms = {}
    for n, range in ipairs (ranges (texts)) do
        terms[n] = range[1] == range[2] and range[1] or range[1] .. "-" .. range[2]
    end
    return table.concat (terms, ",")
end

function idset.members (text)
    local ids = {}
    for _, range in ipairs (ranges { text }) do
        for id = range[1], range[2] do table.insert (ids, id) end
    end
    return ids
end

function idset.contains (text, id)
    for _, range in ipairs (ranges { text }) do
        if range[1] <= id and id <= range[2] then return true end
    end
    return false
end

-- The id that has `before` lower ones in the union of some idsets.
function idset.nth (texts, before)
    for _, range in ipairs (ranges (texts)) do
        if range[1] + before <= range[2] then return range[1] + before end
        before = before - (range[2] - range[1] + 1)
    end
end

return idset
