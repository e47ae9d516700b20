-- Shared by the scripts that handle popped jobs. Returns whether the job was still on the list.
local function forget_popped(queue, job)
  redis.call('ZREM', popped_until .. queue, job)
  return redis.call('LREM', popped_jobs .. queue, 1, job) == 1
end
