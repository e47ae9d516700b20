-- Release a popped job. It is 'done', or goes 'back' to the front of its queue, or goes back 'later'.
local queue, job, how, pause_ms = unpack(ARGV)
if forget_popped(queue, job) then
  if how == 'back' then
    redis.call('LPUSH', rq_queue .. queue, job)
  elseif how == 'later' then
    redis.call('RPUSH', popped_jobs .. queue, job)
    redis.call('ZADD', popped_until .. queue, now + tonumber(pause_ms), job)
  end
end
