-- Take a job off the list of popped jobs, and return whether it was on it. Shared by the scripts that pop.
local function forget_popped(queue, job)
  redis.call('ZREM', popped_until .. queue, job)
  return redis.call('LREM', popped_jobs .. queue, 1, job) == 1
end
