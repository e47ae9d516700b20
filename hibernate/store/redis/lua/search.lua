-- Search one window of the index. An entry matches if it contains one of each pair of texts in the arguments.
-- Returns nothing if the index may be incomplete. Otherwise returns the matches, and the window's last entry,
-- or '' if the index ends there.
local identity, from, to, size = unpack(ARGV, 1, 4)
local is_rebuilt = redis.call('ZSCORE', due, 'rebuilt ' .. identity)
if not (is_rebuilt and redis.call('ZSCORE', prefix .. 'listed', '!')) then
  return false
end
-- Redis is blocked meanwhile, so a window of entries with many tags ends early.
local SLICE, MOST_BYTES = math.min(tonumber(size), 128), 2 ^ 20
local window, bytes, last = {}, 0, nil
repeat
  local slice = redis.call('ZREVRANGEBYLEX', prefix .. 'listed', from, to, 'LIMIT', 0, SLICE)
  for _, text in ipairs(slice) do
    window[#window + 1], bytes = text, bytes + #text
  end
  last = slice[SLICE]
  from = last and '(' .. last
until not last or #window >= tonumber(size) or bytes >= MOST_BYTES
local found, find = window, string.find
for index = 5, #ARGV, 2 do
  local kept, one, other = {}, ARGV[index], ARGV[index + 1]
  for _, text in ipairs(found) do
    if find(text, one, 1, true) or (other ~= '' and find(text, other, 1, true)) then
      kept[#kept + 1] = text
    end
  end
  found = kept
end
return { table.concat(found, '\n'), last or '' }
