-- Job shell plugin: give a preempted job all of its grace time, and never let it count as completed.
--
-- The scheduler puts a notice into the job's KVS namespace before it signals the tasks. Flux takes
-- a job for a success unless a fatal exception comes before its shells exit, so only a shell can
-- fail one that saves its state and exits with 0.

-- fluxsched_py/broker/grace/notice.py says what these keys mean.
local NOTICE, PLUGIN, RELAY = "sched-topo.notice", "sched-topo.plugin", "sched-topo.relay"
local TRUE = { ver = 1, type = "val", data = "dHJ1ZQ==" } -- a KVS value, as RFC 11 encodes it
local USUAL_TIMEOUT = 30 -- seconds; both Flux's exit-timeout and our grace time, unless they are set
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
local function command_of (program, ...)
    local prefix = posix.readlink ("/proc/self/exe"):match ("(.*)/libexec/") or "/usr"
    local words = { "PATH=" .. quoted (prefix .. "/bin") .. ':/usr/bin:/bin:"$PATH"', program }
    for _, word in ipairs { ... } do table.insert (words, quoted (word)) end
    return table.concat (words, " ")
end

local function flux_command (...) return command_of ("flux", ...) end

local function output_of (command)
    local pipe = assert (io.popen (command))
    local text = pipe:read ("*a")
    pipe:close ()
    return text
end

-- Start a command in the background, as a process group of its own. Returns its pid.
local function start (...)
    return tonumber (output_of (command_of ("setsid", ...) .. " </dev/null >/dev/null 2>&1 & echo $!"))
end

local function stop (pid)
    posix.kill (pid, posix.SIGKILL) -- it may not have made its group yet
    posix.kill (-pid, posix.SIGKILL)
end

-- The path of the program that runs inside jobs, if this node and this user can read it.
local function find_helper ()
    local helper = posix.realpath (THIS_FILE):gsub ("etc/flux/shell/lua%.d/[^/]*$", "")
        .. "lib/flux/fluxsched/grace.py"
    return posix.access (helper, "r") and helper
end

-- Whether the tasks are brokers that will start our relay. A signal would end them as they boot.
local function will_relay ()
    local command = shell.info.jobspec.tasks[1].command
    local is_instance = type (command) == "table" and command[1]:match ("[^/]*$") == "flux"
        and (command[2] == "broker" or command[2] == "start")
    if not is_instance or shell.options.pmi then return false end
    -- A test instance does not know that it is in a job, and another rc1 may not run our task.
    for _, word in ipairs (command) do
        if word:find ("^%-%a*s") or word:find ("^%-%-test") or word:find ("rc1_path") then return false end
    end
    return find_helper ()
end

-- Tell the scheduler that a signal would now reach the tasks, and that it need not fail the job.
local function report_start ()
    local ops = { { key = PLUGIN, flags = 0, dirent = TRUE } }
    if will_relay () then ops[2] = { key = RELAY, flags = 0, dirent = TRUE } end
    local handle = assert (require ("flux").new ())
    assert (handle:rpc ("kvs.commit", { namespace = namespace, flags = 0, ops = ops }))
end

-- The notice under which the job runs, if it does. Most jobs get none, and start no process here.
local function standing_notice ()
    local handle = assert (require ("flux").new ())
    if not handle:rpc ("kvs.lookup", { key = NOTICE, namespace = namespace, flags = 0 }) then
        return nil
    end
    local text = output_of (flux_command ("kvs", "get", NOTICE))
    local function time_of (key) return tonumber (text:match ('"' .. key .. '":([%d.]+)')) end
    if os.time () > time_of "lapses_at" then return nil end
    return { ends_at = time_of "ends_at", note = text:match ('"note":"(.-)"') }
end

-- The state, process group and number of threads in /proc/PID/stat.
local STAT = "^.*%) (%a) %d+ (%d+)" .. string.rep (" %S+", 14) .. " (%d+)"

-- Whether all that can be seen of a process group is zombies, which an init may never reap.
local function has_only_zombies (group)
    local found = false
    for _, path in ipairs (posix.glob ("/proc/[0-9]*/stat") or {}) do
        local file = io.open (path)
        local state, its_group, threads = (file and file:read ("*a") or ""):match (STAT)
        if file then file:close () end
        if tonumber (its_group) == group then
            -- A main thread that has ended shows as a zombie while the other threads go on.
            if state ~= "Z" or threads ~= "1" then return false end
            found = true
        end
    end
    return found
end

-- A script without a trap dies at the signal, while the programs that it started still save.
local function wait_for_children (groups)
    local function any_is_left ()
        for _, group in ipairs (groups) do
            if posix.kill (-group, 0) == 0 then return true end
        end
    end
    local notice = any_is_left () and standing_notice ()
    if not notice then return end
    for _, group in ipairs (groups) do
        -- It takes two looks, since one can miss a child whose parent exits during it.
        while posix.kill (-group, 0) == 0 and os.time () <= notice.ends_at
            and not (has_only_zombies (group) and has_only_zombies (group)) do
            posix.nanosleep (0, 200e6)
        end
    end
    for _, group in ipairs (groups) do posix.kill (-group, posix.SIGKILL) end
end

-- Flux cannot end a task's programs once the task itself has died of our signal, nor any task once
-- its broker is gone. This script does, when a job that was warned is ended. Its arguments are the
-- job and its process groups. Most jobs are too short for it to ask Flux anything.
local SWEEPER = [[
job=$1 groups=$2
export FLUX_LOCAL_CONNECTOR_RETRY_COUNT=0
sleep 2
flux job wait-event -m type=preempt $job exception || exit
flux job wait-event -m severity=0 $job exception || ! flux getattr rank || exit
while sleep 1; do
    left=
    for group in $groups; do
        kill -s 0 -- -$group || continue
        kill -s 0 $group && flux getattr rank && left=1 || kill -s KILL -- -$group
    done
    test -n "$left" || exit
done]]

local function fail_if_cut_short ()
    local notice = standing_notice ()
    if not notice then return end
    -- The exception brings a SIGTERM, which would end the shell before it removes the job's tmpdir.
    posix.signal (posix.SIGTERM, posix.SIG_IGN)
    if not output_of (flux_command ("job", "eventlog", jobid)):find (" severity=0") then
        output_of (flux_command ("job", "raise", "-s0", "-tpreempt", "-m" .. notice.note, jobid))
    end
end

-- Where the shell's own timer could end the grace early, replace it. Returns the stand-in's pid.
local function replace_exit_timeout (grace)
    local timeout = shell.options["exit-timeout"] or USUAL_TIMEOUT .. "s"
    local on_error = shell.options["exit-on-error"]
    local number, unit = tostring (timeout):match ("^([%d.]+)(%a*)$")
    local seconds = tonumber (number) and UNITS[unit] and number * UNITS[unit]
    local is_valid = seconds or timeout == "none"
    -- A job that starts with no grace time may yet be ended by a reservation that is made later.
    local is_early = on_error or (seconds and (seconds <= grace or seconds < USUAL_TIMEOUT))
    if shell.info.ntasks == 1 or shell.info.rank ~= 0 or not (is_valid and is_early) then
        return nil
    end
    local helper = find_helper ()
    if not helper then return nil end
    shell.options["exit-timeout"], shell.options["exit-on-error"] = "none", nil
    return start (
        "flux", "python", helper, "exit_timeout", jobid, tostring (timeout), tostring (on_error ~= nil))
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
    local helpers, groups, exited = { replace_exit_timeout (grace) }, {}, 0

    local function task_forked () table.insert (groups, task.info.pid) end
    local function shell_started ()
        if shell.info.rank == 0 then report_start () end
        local sweeper = start ("sh", "-c", SWEEPER, "sched-topo", jobid, table.concat (groups, " "))
        table.insert (helpers, sweeper)
    end
    local function task_exited ()
        exited = exited + 1
        if exited == #groups then wait_for_children (groups) end
    end
    -- The first shell is the last to exit.
    local function shell_exited ()
        for _, pid in ipairs (helpers) do stop (pid) end
        if shell.info.rank == 0 then fail_if_cut_short () end
    end
    plugin.register {
        name = "sched-topo-grace",
        handlers = {
            { topic = "task.fork", fn = logging (task_forked) },
            { topic = "shell.start", fn = logging (shell_started) },
            { topic = "task.exit", fn = logging (task_exited) },
            { topic = "shell.exit", fn = logging (shell_exited) },
        },
    }
end) ()
