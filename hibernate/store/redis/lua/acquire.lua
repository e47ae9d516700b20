-- Take one agent's lease. Returns the time, the nightly rules' generation, and the grant or 0.
local lease, worker, lease_ms, role = unpack(ARGV)
local job = field('job')
local grant = acquire(lease, worker, tonumber(lease_ms), role)
-- Under run() there may be no worker to take the agent's job off its queue.
if grant and job and (role == 'local' or role == 'retry') then
  if redis.call('LREM', rq_queue .. field('queue'), -1, job) == 1 then
    redis.call('DEL', rq_jobs .. job)
  end
end
return { now, nightly_generation(), grant or 0 }
