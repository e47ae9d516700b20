-- Move the first job of these queues to its queue's list of popped jobs. Returns the queue and the job, or
-- nothing.
-- First, any job that has stayed on such a list for a whole lease, as when its worker was killed, goes back
-- to its queue.
local lease_ms = tonumber(ARGV[1])
for index = 2, #ARGV do
  local queue = ARGV[index]
  for _, job in ipairs(redis.call('LRANGE', popped_jobs .. queue, 0, -1)) do
    local due_back = tonumber(redis.call('ZSCORE', popped_until .. queue, job))
    if not due_back then
      redis.call('ZREM', popped_until .. queue, job) -- A full Redis lets a script write once it has deleted.
      redis.call('ZADD', popped_until .. queue, now + lease_ms, job)
    elseif due_back <= now then
      forget_popped(queue, job)
      redis.call('RPUSH', rq_queue .. queue, job)
    end
  end
end
for index = 2, #ARGV do
  local queue = ARGV[index]
  local job = redis.call('LPOP', rq_queue .. queue)
  if job then
    redis.call('RPUSH', popped_jobs .. queue, job)
    return { queue, job }
  end
end
