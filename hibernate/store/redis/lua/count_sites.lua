-- Return each sleep site that the index has, with its count of agents and the place of the newest of them.
local found = {}
for _, group in ipairs(groups_from('[~0')) do
  local lower, upper = '(' .. group, '(' .. group .. '!'
  found[#found + 1] = string.match(group, '%x+')
  found[#found + 1] = redis.call('ZLEXCOUNT', grouped, lower, upper)
  found[#found + 1] = string.sub(redis.call('ZREVRANGEBYLEX', grouped, upper, lower, 'LIMIT', 0, 1)[1], #group + 2)
end
return found
