-- Job shell plugin: tell a restarted job which run it is, and add its output to that of its first.

local COUNT = "FLUX_TOPO_RESTART"
local MARK = "topo" -- of a dependency; fluxsched_py/broker/restarts/dependents.py says what it means

local system = shell.info.jobspec.attributes.system
local scheduling = shell.info.R.scheduling or shell.info.R["scheduling-aside"]
local record = type (scheduling) == "table" and scheduling.topo
-- A stock scheduler passes on its parent's record, which has another job's id.
local is_ours = type (record) == "table" and "job-" .. tostring (record.job) == os.getenv ("FLUX_KVS_NAMESPACE")

local function quoted (word) return "'" .. word:gsub ("'", "'\\''") .. "'" end

-- A guest's shell may have no PATH that leads to Flux.
local function flux_job (words)
    local prefix = require ("posix").readlink ("/proc/self/exe"):match ("(.*)/libexec/") or "/usr"
    local pipe = assert (io.popen (quoted (prefix .. "/bin/flux") .. " job " .. words))
    local line = pipe:read ("*l")
    pipe:close ()
    return line
end

-- Append to the output files. If their names have the job's id, take that of its first run.
local function append_output (first)
    local output = shell.options.output
    if type (output) ~= "table" then return end
    for _, stream in ipairs { "stdout", "stderr" } do
        local path = first and type (output[stream]) == "table" and output[stream].path
        if path then
            output[stream].path = path:gsub ("{{(%a*id)%.?(%w*)}}", function (name, encoding)
                if name ~= "id" and name ~= "jobid" then return nil end
                return flux_job ("id --to=" .. (encoding ~= "" and encoding or "f58") .. " " .. first)
            end)
        end
    end
    output.mode = "append"
    shell.options.output = output
end

local function main ()
    local run = is_ours and record.restart
    if run and run.number > 0 then
        append_output (run.first)
    elseif not is_ours and type (system.topo) == "table" and system.topo.restart then
        append_output () -- under another scheduler, any run may be a later one
    end
    -- The shells of a batch job's instance have its count, which holds for the jobs inside too.
    local count = run and tostring (run.number) or os.getenv (COUNT)
    if not count then return end
    local function set_count () task.setenv (COUNT, count) end
    plugin.register { name = "sched-topo-restart", handlers = { { topic = "task.init", fn = set_count } } }
end

-- Another scheduler takes a marked dependency for the afterany that it seems to be.
for _, dependency in ipairs (not is_ours and system.dependencies or {}) do
    if dependency[MARK] and not flux_job ("status " .. quoted (dependency.value) .. " && echo met") then
        shell.die ("sched-topo: dependency afterok:" .. dependency.value .. " is not satisfied")
    end
end

local ok, problem = pcall (main)
if not ok then shell.log_error ("sched-topo: " .. tostring (problem)) end
