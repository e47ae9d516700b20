-- Enqueue a wake for agents that are due. Returns how many there were, and those that Redis has forgotten.
local limit, forgotten = ARGV[1], {}
-- Wake the agents that an older generation of the nightly rules is keeping asleep.
local generation = nightly_generation()
local held = redis.call('ZRANGEBYSCORE', prefix .. 'held', '-inf', '(' .. generation, 'LIMIT', 0, limit)
for _, agent in ipairs(held) do
  turn_to(agent)
  if field('state') == 'hibernated' then
    make_ready(true)
  end
  redis.call('ZREM', prefix .. 'held', agent)
end

local agents = redis.call('ZRANGEBYSCORE', due, 0, now, 'LIMIT', 0, limit)
for _, agent in ipairs(agents) do
  turn_to(agent)
  if field('queue') then
    -- It stays due in case the job is lost, at growing intervals since there may be no worker.
    local offers = redis.call('HINCRBY', control, 'offers', 1)
    redis.call('ZADD', due, now + 1000 * math.min(2 ^ offers, 60), agent)
    enqueue_job()
  else
    redis.call('ZADD', due, now + 60000, agent)
    forgotten[#forgotten + 1] = agent
  end
end
return { math.max(#agents, #held), forgotten }
