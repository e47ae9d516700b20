-- Take the leases for a job that the caller has popped, and for more from its queue.
-- Returns the grants, the agents that have to run in quarantine, and the popped job if it is not one of ours.
local queue, popped, worker, lease_ms = unpack(ARGV, 1, 4)
local first_lease = 5
if not parse_job(popped) then
  return { now, nightly_generation(), {}, {}, { popped } }
end

forget_popped(queue, popped)

-- The jobs are recorded under the first lease, so that a repeat of this script takes the same ones.
local note = prefix .. 'taken:' .. worker
local noted = redis.call('LRANGE', note, 0, -1)
local jobs = { popped }
if noted[1] == ARGV[first_lease] then
  jobs = { unpack(noted, 2) }
else
  while first_lease + #jobs <= #ARGV do
    -- An application's job is safest on the queue, so only ours are taken in bulk.
    local job = redis.call('LINDEX', rq_queue .. queue, 0)
    if not (job and parse_job(job)) then
      break
    end
    jobs[#jobs + 1] = redis.call('LPOP', rq_queue .. queue)
  end
  if #jobs > 1 then
    redis.call('DEL', note)
    redis.call('RPUSH', note, ARGV[first_lease], unpack(jobs))
    redis.call('PEXPIRE', note, lease_ms)
  end
end

local grants, suspects = {}, {}
for index, job in ipairs(jobs) do
  turn_to((parse_job(job)))
  local grant = acquire(ARGV[first_lease + index - 1], worker, tonumber(lease_ms), 'shared')
  redis.call('DEL', rq_jobs .. job)
  if grant == 'aside' then
    suspects[#suspects + 1] = ref
  elseif grant then
    grants[#grants + 1] = grant
  end
end
return { now, nightly_generation(), grants, suspects, {} }
