-- Return each sleep site that the index has, with its count of agents and the place of the newest of them.
local found, from = {}, '[~'
while #found < 3 * tonumber(ARGV[1]) do
  local first = redis.call('ZRANGEBYLEX', grouped, from, '+', 'LIMIT', 0, 1)[1]
  if not first then
    break
  end
  local site = string.match(first, '^%S+')
  from = '(' .. site .. '!'
  local newest = redis.call('ZREVRANGEBYLEX', grouped, from, '(' .. site, 'LIMIT', 0, 1)[1]
  found[#found + 1] = string.sub(site, 2)
  found[#found + 1] = redis.call('ZLEXCOUNT', grouped, '(' .. site, from)
  found[#found + 1] = string.sub(newest, #site + 2)
end
return found
