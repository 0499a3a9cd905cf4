-- Job shell plugin: give a preempted job all of its grace time, and never let it count as completed.
--
-- The scheduler puts a notice into the job's KVS namespace before it signals the tasks. Flux takes
-- a job for a success unless a fatal exception comes before its shells exit, so only a shell can
-- fail one that saves its state and exits with 0.

local NOTICE = "sched-topo.notice"
local GRACE = "FLUXSCHED_GRACE" -- passes the grace time down to the jobs of a nested instance
local THIS_FILE = debug.getinfo (1, "S").source:sub (2)
local UNITS = { [""] = 1, ms = 0.001, s = 1, m = 60, h = 3600, d = 86400 }

local R = shell.info.R
local scheduling = R.scheduling or R["scheduling-aside"] -- the latter while the module is unloaded
local record = type (scheduling) == "table" and scheduling.topo
local enclosing = tonumber (os.getenv (GRACE))
if type (record) ~= "table" and not enclosing then return end

local posix = require "posix"
local namespace = os.getenv ("FLUX_KVS_NAMESPACE")
local jobid = namespace:match ("%d+") -- as a string, since Lua's numbers are too coarse

local function quoted (word) return "'" .. word:gsub ("'", "'\\''") .. "'" end

-- A guest's shell may have no PATH that leads to Flux.
local function flux_command (...)
    local prefix = posix.readlink ("/proc/self/exe"):match ("(.*)/libexec/") or "/usr"
    local words = { "PATH=" .. quoted (prefix .. "/bin") .. ':"$PATH"', "flux" }
    for _, word in ipairs { ... } do table.insert (words, quoted (word)) end
    return table.concat (words, " ")
end

local function output_of (command)
    local pipe = assert (io.popen (command))
    local text = pipe:read ("*a")
    pipe:close ()
    return text
end

-- The notice under which the job runs, if it does. Most jobs get none, and start no process here.
local function standing_notice ()
    local handle = assert (require ("flux").new ())
    if not handle:rpc ("kvs.lookup", { key = NOTICE, namespace = namespace, flags = 0 }) then
        return nil
    end
    local text = output_of (flux_command ("kvs", "get", NOTICE))
    local ends_at = tonumber (text:match ('"ends_at":([%d.]+)'))
    if text:find ('"withdrawn":true') and os.time () > ends_at then return nil end
    return { ends_at = ends_at, note = text:match ('"note":"(.-)"') }
end

-- A script without a trap dies at the signal, while the programs that it started still save.
local function wait_for_children (groups)
    local function any_is_left ()
        for _, group in ipairs (groups) do
            if posix.kill (-group, 0) == 0 then return true end
        end
    end
    local notice = any_is_left () and standing_notice ()
    while notice and any_is_left () and os.time () < notice.ends_at do
        posix.nanosleep (0, 100e6)
    end
end

local function fail_if_cut_short ()
    local notice = standing_notice ()
    if notice and not output_of (flux_command ("job", "eventlog", jobid)):find (" severity=0") then
        output_of (flux_command ("job", "raise", "-s0", "-tpreempt", "-m" .. notice.note, jobid))
    end
end

-- Where the shell's own timer could end the grace early, replace it. Returns the stand-in's pid.
local function replace_exit_timeout (grace)
    local timeout, on_error = shell.options["exit-timeout"] or "30s", shell.options["exit-on-error"]
    local number, unit = tostring (timeout):match ("^([%d.]+)(%a*)$")
    local seconds = tonumber (number) and UNITS[unit] and number * UNITS[unit]
    local is_valid = seconds or timeout == "none"
    local is_early = on_error or (seconds and seconds <= grace)
    if grace == 0 or shell.info.ntasks == 1 or not (is_valid and is_early) then return nil end
    local helper = posix.realpath (THIS_FILE):gsub ("etc/flux/shell/lua%.d/[^/]*$", "")
        .. "lib/flux/fluxsched/grace.py"
    if shell.info.rank ~= 0 or not posix.access (helper, "r") then return nil end
    shell.options["exit-timeout"], shell.options["exit-on-error"] = "none", nil
    local command = flux_command (
        "python", helper, "exit_timeout", jobid, tostring (timeout), tostring (on_error ~= nil))
    return tonumber (output_of (command .. " </dev/null >/dev/null 2>&1 & echo $!"))
end

local function logging (action)
    return function ()
        local ok, problem = pcall (action)
        if not ok then shell.log_error ("sched-topo: " .. tostring (problem)) end
    end
end

logging (function ()
    local grace = math.max (enclosing or 0, type (record) == "table" and record["preempt-grace"] or 0)
    shell.setenv (GRACE, tostring (grace))
    local stand_in, groups = replace_exit_timeout (grace), {}

    local function task_exited ()
        table.insert (groups, task.info.pid)
        if #groups == shell.rankinfo.ntasks then wait_for_children (groups) end
    end
    -- The first shell is the last to exit.
    local function shell_exited ()
        if stand_in then posix.kill (stand_in, posix.SIGKILL) end
        if shell.info.rank == 0 then fail_if_cut_short () end
    end
    plugin.register {
        name = "sched-topo-grace",
        handlers = {
            { topic = "task.exit", fn = logging (task_exited) },
            { topic = "shell.exit", fn = logging (shell_exited) },
        },
    }
end) ()
