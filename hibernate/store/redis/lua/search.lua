-- Search one window of the index. An entry matches if it contains one of each pair of texts in the arguments.
-- Returns nothing if the index may be incomplete. Otherwise returns the matches, and the window's last entry,
-- or '' if the index ends there.
-- With `groups`, the window has only the entries in those groups.
local identity, from, to, size, groups = unpack(ARGV, 1, 5)
local is_rebuilt = redis.call('ZSCORE', due, 'rebuilt ' .. identity)
if not (is_rebuilt and redis.call('ZSCORE', prefix .. 'listed', '!')) then
  return false
end
-- Redis is blocked meanwhile, so a window of entries with many tags ends early.
local SLICE, MOST_BYTES = math.min(tonumber(size), 128), 2 ^ 20
local window, bytes, last = {}, 0, nil

local function slice_of_groups()
  local places, slice = {}, {}
  for group in string.gmatch(groups, '%S+') do
    local upper = '(' .. group .. (from == '+' and '!' or ' ' .. string.match(from, '^.(%S*)'))
    local lower = '[' .. group .. ' ' .. string.sub(to, 2)
    for _, member in ipairs(redis.call('ZREVRANGEBYLEX', prefix .. 'grouped', upper, lower, 'LIMIT', 0, SLICE)) do
      places[#places + 1] = string.sub(member, #group + 2)
    end
  end
  table.sort(places, function(one, other) return one > other end)
  for index = 1, math.min(#places, SLICE) do
    local place = places[index]
    local text = redis.call('ZRANGEBYLEX', prefix .. 'listed', '(' .. place .. ' ', '(' .. place .. '!')[1]
    slice[index] = place ~= places[index - 1] and text or place -- A bare place matches nothing.
  end
  return slice
end

-- An index that an earlier version built has no groups.
local has_groups = groups ~= '' and redis.call('ZSCORE', prefix .. 'grouped', '!')
repeat
  local slice = has_groups and slice_of_groups()
    or redis.call('ZREVRANGEBYLEX', prefix .. 'listed', from, to, 'LIMIT', 0, SLICE)
  for _, text in ipairs(slice) do
    window[#window + 1], bytes = text, bytes + #text
  end
  last = slice[SLICE]
  from = last and '(' .. last
until not last or #window >= tonumber(size) or bytes >= MOST_BYTES
local found, find = window, string.find
for index = 6, #ARGV, 2 do
  local kept, one, other = {}, ARGV[index], ARGV[index + 1]
  for _, text in ipairs(found) do
    if find(text, one, 1, true) or (other ~= '' and find(text, other, 1, true)) then
      kept[#kept + 1] = text
    end
  end
  found = kept
end
return { table.concat(found, '\n'), last or '' }
