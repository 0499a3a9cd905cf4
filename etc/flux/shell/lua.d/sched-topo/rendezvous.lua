-- Where a job's tasks meet: the host of task 0, and a TCP port that is free there.
--
-- The port must stay unbound until task 0 listens on it, and no other job may choose it meanwhile.
-- So the shell holds the UDP port of the same number until it exits. That lock needs no files,
-- and binds the jobs of all users and instances on the host.

local posix = require "posix"

-- They are below torchrun's own, and below those that Linux gives to outgoing connections.
local FIRST_PORT, PORTS = 20000, 9397
local KEY = "sched-topo.rendezvous"
local READLINK, WAITCREATE = 2, 8 -- flags of a KVS lookup
local NAMESPACE = os.getenv ("FLUX_KVS_NAMESPACE")

local rendezvous = {}

-- A socket on a port of all the host's addresses; or nothing, and whether another has the port.
local function bound (family, kind, port)
    local socket = posix.socket (family, kind, 0)
    if not socket then return nil, false end
    local any = family == posix.AF_INET and "0.0.0.0" or "::"
    local ok, _, number = posix.bind (socket, { family = family, addr = any, port = port })
    if ok then return socket end
    posix.close (socket)
    return nil, number == posix.EADDRINUSE
end

local function is_taken (family, port)
    local socket, taken = bound (family, posix.SOCK_STREAM, port)
    if socket then posix.close (socket) end
    return taken
end

-- The search starts from the job's id, so a new run does not meet stragglers of the last one.
local function claim_port ()
    local start = 0
    for digit in NAMESPACE:gmatch ("%d") do start = (10 * start + digit) % PORTS end
    for step = 0, PORTS - 1 do
        local port = FIRST_PORT + (start + step) % PORTS
        local lock = bound (posix.AF_INET, posix.SOCK_DGRAM, port)
        if lock and not is_taken (posix.AF_INET, port) and not is_taken (posix.AF_INET6, port) then
            posix.fcntl (lock, posix.F_SETFD, posix.FD_CLOEXEC)
            return port
        end
        if lock then posix.close (lock) end
    end
    error (("no port from %d to %d is free"):format (FIRST_PORT, FIRST_PORT + PORTS - 1), 0)
end

local function ask (topic, request)
    request.namespace = NAMESPACE
    return assert (assert (require ("flux").new ()):rpc (topic, request))
end

local place -- as HOST:PORT, once this shell knows it

-- Choose the place, if task 0 is here. Call it before the shells' barrier.
function rendezvous.offer ()
    local here = shell.rankinfo
    if tonumber (here.taskids:match ("%d+")) ~= 0 then return end
    place = here.name .. ":" .. claim_port ()
    -- A link holds plain text, where a value would need base64.
    local link = { ver = 1, type = "symlink", data = { target = place } }
    ask ("kvs.commit", { flags = 0, ops = { { key = KEY, flags = 0, dirent = link } } })
end

-- The host and the port. Call it after the barrier.
function rendezvous.place ()
    place = place
        or ask ("kvs-watch.lookup", { key = KEY, flags = READLINK + WAITCREATE }).val.data.target
    return place:match ("(.*):(%d+)")
end

return rendezvous
