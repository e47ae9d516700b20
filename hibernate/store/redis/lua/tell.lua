-- Claim agents that someone is to be told of. Unless the caller settles a claim, it runs out.
-- Returns each agent, with its earlier tries and the time that identifies the claim.
local most, patience_ms, claims = ARGV[1], tonumber(ARGV[2]), {}
for _, agent in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'attention', 0, now, 'LIMIT', 0, most)) do
  local tries = redis.call('HINCRBY', prefix .. 'tellings', agent, 1) - 1
  -- Longer each time, so that a hook which is only slow gets to its end.
  local ends = now + math.floor(patience_ms * 2 ^ math.min(tries, 4))
  redis.call('ZADD', prefix .. 'attention', ends, agent)
  claims[#claims + 1] = { agent, tries, ends, ends - now }
end
return claims
