-- Job shell plugin: let an instance that starts inside one of sched-topo's jobs find sched-topo.
--
-- The job has the environment of whoever submitted it, and a login shell lacks the brokers'
-- FLUX_MODPROBE_PATH_APPEND. The child would run another scheduler, which knows nothing of its grant.

local VARIABLE = "FLUX_MODPROBE_PATH_APPEND"

local function has_sched_topo (folder)
    local file = io.open (folder .. "/modprobe.d/sched-topo.toml")
    return file and file:close ()
end

local function main ()
    local scheduling = shell.info.R.scheduling or shell.info.R["scheduling-aside"]
    if type (scheduling) ~= "table" or not scheduling.topo then return end

    local folders = {}
    for folder in (shell.getenv (VARIABLE) or ""):gmatch ("[^:]+") do
        if has_sched_topo (folder) then return end
        table.insert (folders, folder)
    end
    -- This file may be a link in Flux's own lua.d.
    local this_file = require ("posix").realpath (debug.getinfo (1, "S").source:sub (2))
    local ours = this_file:gsub ("/shell/lua%.d/[^/]*$", "/modprobe")
    if has_sched_topo (ours) then
        table.insert (folders, ours)
        shell.setenv (VARIABLE, table.concat (folders, ":"))
    end
end

local ok, problem = pcall (main)
if not ok then shell.log_error ("sched-topo: " .. tostring (problem)) end
