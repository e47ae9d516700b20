-- Claim agents from the attention queue. A claim runs out unless the caller settles it.
-- Returns, for each: the agent, its earlier tries, the claim's end (which identifies it) and its length.
local most, timeout_ms, claims = ARGV[1], tonumber(ARGV[2]), {}
for _, agent in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'attention', 0, now, 'LIMIT', 0, most)) do
  local tries = redis.call('HINCRBY', prefix .. 'tellings', agent, 1) - 1
  -- Each claim is longer than the last, so that a hook which is only slow can finish.
  local ends = now + math.floor(timeout_ms * 2 ^ math.min(tries, 4))
  redis.call('ZADD', prefix .. 'attention', ends, agent)
  claims[#claims + 1] = { agent, tries, ends, ends - now }
end
return claims
