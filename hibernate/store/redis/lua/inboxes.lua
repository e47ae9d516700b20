-- Functions shared by the scripts that senders run. inboxes.py says what the fields mean.
local MOST_DOUBTS = 16

-- Return a text that changes when Redis restarts or fails over, or nil if this server does not tell.
local function identity()
  local function info(section, name)
    local text = redis.pcall('INFO', section)
    return type(text) == 'string' and string.match(text, name .. ':(%x%x%x%x%x%x%x%x)')
  end
  local run, history = info('server', 'run_id'), info('replication', 'master_replid')
  return run and history and run .. history or nil
end

-- Return a number, and a list of those after it that may be orders. All other later messages are signals.
local function doubts()
  local listed = {}
  for word in string.gmatch(field('doubts') or '', '%d+') do
    listed[#listed + 1] = tonumber(word)
  end
  -- A script that moves `urgent` and not the list leaves every message up to there in doubt.
  if table.remove(listed, 1) ~= number('urgent') then
    return number('urgent'), {}
  end
  return table.remove(listed, 1), listed
end

local function set_doubts(urgent, floor, listed)
  while #listed > MOST_DOUBTS do
    floor = table.remove(listed, 1)
  end
  local words = { string.format('%d %d', urgent, floor) }
  for _, message in ipairs(listed) do
    words[#words + 1] = string.format('%d', message)
  end
  redis.call('HSET', control, 'urgent', urgent, 'doubts', table.concat(words, ' '))
end

local function leave_line(sender)
  redis.call('ZREM', prefix .. 'line:' .. ref, sender)
  redis.call('ZREM', prefix .. 'turns:' .. ref, sender)
end
