-- The job shell's first file: run the site's own initrc, and load each of our plugins once.
--
-- Flux looks for plugins in the job's environment, which any job can lack, so a broker's
-- conf.shell_initrc names a copy of this file (see lib/flux/fluxsched/hook.py). Beside that copy,
-- "site" names the initrc that it replaced, "home" names the installed plugins, and lua.d has
-- copies of them for a node or a user that cannot read those.

local glob = require ("posix").glob
local here = debug.getinfo (1, "S").source:match ("^@(.*)/")

local function path_in (name)
    local file = assert (io.open (here .. "/" .. name))
    local path = file:read ("*a")
    file:close ()
    return path
end

local function is_readable (path)
    local file = io.open (path)
    return file and file:close ()
end

-- Where we are installed in Flux's own prefix, the folder has the site's plugins too.
local function plugins_in (folder)
    return is_readable (folder .. "/sched-topo.lua")
        and glob (folder:gsub ("[%[%]*?\\]", "\\%0") .. "/sched-topo*.lua")
end

local function name_of (path) return path:match ("[^/]*$") end

local plugins, by_name = plugins_in (path_in "home") or plugins_in (here .. "/lua.d"), {}
table.sort (plugins)
for _, path in ipairs (plugins) do by_name[name_of (path)] = path end

-- A job's FLUX_SHELL_RC_PATH, or links in Flux's own lua.d, may name our plugins too, and those
-- of another release. Ours then run in their place.
local source_glob, source_file, done = source, source_if_exists, {}
function source_if_exists (path)
    local ours = by_name[name_of (path)]
    if not ours then return source_file (path) end
    if not done[ours] then
        done[ours] = true
        source_file (ours)
    end
end
function source (pattern)
    local paths = glob (pattern)
    if not paths then return source_glob (pattern) end
    table.sort (paths)
    for _, path in ipairs (paths) do source_if_exists (path) end
end

-- Flux's helpers look beside the initrc, and work out that folder when they are loaded.
local site = path_in "site"
shell.rcpath = site:match ("(.*)/") or "."
package.loaded["flux.shell"] = nil
require "flux.shell"

if is_readable (site) then source_file (site) end
for _, path in ipairs (plugins) do source_if_exists (path) end
