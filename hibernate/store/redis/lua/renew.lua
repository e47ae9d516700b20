-- Extend leases, given as pairs of agent and lease. One that ran out still holds if nobody else has taken it.
-- For each, returns the numbers of the last message and the last order, or nothing if it is lost.
local expires, news = now + tonumber(ARGV[1]), {}
for index = 2, #ARGV, 2 do
  turn_to(ARGV[index])
  if field('lease') == ARGV[index + 1] then
    -- This deletes a field first, after which even a full Redis allows the writes. They take no new memory.
    set_due(expires)
    redis.call('HSET', control, 'expires', expires)
    news[#news + 1] = { number('inbox'), number('urgent') }
  else
    news[#news + 1] = {}
  end
end
return { now, nightly_generation(), news }
