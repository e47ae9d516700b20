-- Search one window of the index. An entry matches if it contains one of each pair of texts in the arguments.
-- Returns nothing if the index may be incomplete. Otherwise returns the matches, and the window's last entry,
-- or '' if the index ends there.
-- Every match is in a group of one of the `kinds`, if there are any, and has one of the names in `named`.
local identity, from, to, size, kinds, named = unpack(ARGV, 1, 6)
local is_rebuilt = redis.call('ZSCORE', due, 'rebuilt ' .. identity)
if not (is_rebuilt and redis.call('ZSCORE', listed, '!')) then
  return false
end

-- Redis is blocked meanwhile, so a window of entries with many tags ends early.
local SLICE, MOST_BYTES = math.min(tonumber(size), 128), 2 ^ 20
local RARE = 1 / 20 -- A commoner name is found sooner among all the entries than by merging its groups.

-- Return the groups that hold every match, or nil if all the entries are to be searched.
local function choose_groups()
  local agents = 0
  for name in string.gmatch(named, '%S+') do
    agents = agents + (tonumber(redis.call('HGET', counts, name)) or 0)
  end
  local is_rare = named ~= '' and agents < RARE * redis.call('ZCARD', listed)
  -- An index that an earlier version built has no groups.
  if (kinds ~= '' or is_rare) and redis.call('ZSCORE', grouped, '!') then
    local chosen = {}
    for _, group in ipairs(groups_from('(!')) do
      local kind, name = string.match(group, '^(.-)(@.*)$')
      local has_kind = kinds == '' or string.find(' ' .. kinds .. ' ', ' ' .. kind .. ' ', 1, true)
      chosen[#chosen + 1] = has_kind and (named == '' or string.find(named, name, 1, true)) and group or nil
    end
    return chosen
  end
end

local function slice_of(groups)
  local found, slice = {}, {}
  for _, group in ipairs(groups) do
    local upper = '(' .. group .. (from == '+' and '!' or ' ' .. string.match(from, '^.(%S*)'))
    local lower = '[' .. group .. ' ' .. string.sub(to, 2)
    for _, member in ipairs(redis.call('ZREVRANGEBYLEX', grouped, upper, lower, 'LIMIT', 0, SLICE)) do
      found[#found + 1] = string.sub(member, #group + 2)
    end
  end
  table.sort(found, function(one, other) return one > other end)
  for index = 1, math.min(#found, SLICE) do
    local place = found[index]
    local text = redis.call('ZRANGEBYLEX', listed, '(' .. place .. ' ', '(' .. place .. '!')[1]
    slice[index] = place ~= found[index - 1] and text or place -- A bare place matches nothing.
  end
  return slice
end

local groups, window, bytes, last = choose_groups(), {}, 0, nil
repeat
  local slice = groups and slice_of(groups) or redis.call('ZREVRANGEBYLEX', listed, from, to, 'LIMIT', 0, SLICE)
  for _, text in ipairs(slice) do
    window[#window + 1], bytes = text, bytes + #text
  end
  last = slice[SLICE]
  from = last and '(' .. last
until not last or #window >= tonumber(size) or bytes >= MOST_BYTES

local found, find = window, string.find
for index = 7, #ARGV, 2 do
  local kept, one, other = {}, ARGV[index], ARGV[index + 1]
  for _, text in ipairs(found) do
    if find(text, one, 1, true) or (other ~= '' and find(text, other, 1, true)) then
      kept[#kept + 1] = text
    end
  end
  found = kept
end
return { table.concat(found, '\n'), last or '' }
