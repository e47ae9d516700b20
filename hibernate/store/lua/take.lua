-- Take the leases for a job that the caller has popped, and for more from its queue.
-- Returns those, the agents that have to run aside, and the jobs that are not ours.
local queue, id, worker, lease_ms = unpack(ARGV, 1, 4)
local grants, aside, others = {}, {}, {}
for index = 5, #ARGV do
  local agent = parse_job(id)
  if agent then
    turn_to(agent)
    local grant = acquire(ARGV[index], worker, tonumber(lease_ms), 'shared')
    redis.call('DEL', rq_jobs .. id)
    if grant == 'aside' then
      aside[#aside + 1] = agent
    elseif grant then
      grants[#grants + 1] = grant
    end
  else
    others[#others + 1] = id
  end
  -- A user's job is safest on the queue, so only ours are taken in bulk.
  id = index < #ARGV and redis.call('LINDEX', rq_queue .. queue, 0)
  if not (id and parse_job(id)) then
    break
  end
  redis.call('LPOP', rq_queue .. queue)
end
return { now, nightly_generation(), grants, aside, others }
