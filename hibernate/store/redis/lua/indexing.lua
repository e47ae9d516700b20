-- Functions that keep the index, shared by the scripts that change a state. index.py describes an entry.
local listed, places = prefix .. 'listed', prefix .. 'places'
local counts, names = prefix .. 'counts', prefix .. 'names'
local grouped = prefix .. 'grouped'
local attention, timers = prefix .. 'attention', prefix .. 'timers'
local PLAIN, HAS_REASON, UNSURE = '-', 'r', '?'

-- Return the agent's entry in the index, or nil.
local function entry()
  local started = redis.call('HGET', places, ref)
  local place = started and started .. '-' .. ref
  local text = place
    and redis.call('ZRANGEBYLEX', listed, '(' .. place .. ' ', '(' .. place .. '!', 'LIMIT', 0, 1)[1]
  if text then
    local state, mark, name, rest = string.match(text, '^%S+ (%S+) (%S) (%S+)(.*)$')
    local at = string.find(rest, ' ~', 1, true) or #rest + 1
    local tags, sites = string.sub(rest, 1, at - 1), string.sub(rest, at)
    return { text = text, started = started, state = state, mark = mark, name = name, tags = tags, sites = sites }
  end
end

-- Add to a count, delete it at zero, and return it.
local function count(group, by)
  local total = redis.call('HINCRBY', counts, group, by)
  if total <= 0 then
    redis.call('HDEL', counts, group)
  end
  return total
end

-- Return the words under which an entry is in `grouped`.
local function groups_of(state, mark, sites)
  return mark == UNSURE and UNSURE or state == 'hibernated' and sites or state
end

local function regroup(old, started, groups)
  local before = old and groups_of(old.state, old.mark, old.sites) or ''
  if before ~= groups or (old and old.started ~= started) then
    for group in string.gmatch(before, '%S+') do
      redis.call('ZREM', grouped, group .. ' ' .. old.started .. '-' .. ref)
    end
    for group in string.gmatch(groups, '%S+') do
      redis.call('ZADD', grouped, 0, group .. ' ' .. started .. '-' .. ref)
    end
  end
end

local function remove_entry(old)
  redis.call('ZREM', listed, old.text)
  count(old.state .. ' ' .. old.mark .. ' ' .. old.name, -1)
end

-- Forget the agent's place, and its sealed name if no other agent has that name.
local function remove_card(old)
  redis.call('HDEL', places, ref)
  if count(old.name, -1) <= 0 then
    redis.call('HDEL', names, old.name)
  end
end

-- List the agent under this state and mark, and add it to the attention queue or remove it from that.
-- `card` has the fields that never change. Without it, an unlisted agent stays so until a rebuild.
-- With `alerts`, the attention hook is due even though the agent has ended.
-- `sites` has a word for each await at which it sleeps, if it is hibernated.
local function index_as(state, mark, card, alerts, sites)
  if state == 'needs_attention' or alerts then
    redis.call('ZADD', attention, 'NX', now, ref)
  elseif redis.call('ZREM', attention, ref) == 1 then
    redis.call('HDEL', prefix .. 'tellings', ref)
  end
  local old = entry()
  card = card or old
  if not card then
    return
  end
  local group = state .. ' ' .. mark .. ' ' .. card.name
  sites = state == 'hibernated' and sites or ''
  local text = card.started .. '-' .. ref .. ' ' .. group .. card.tags .. sites
  if old and old.text == text then
    return
  end
  if old then
    remove_entry(old)
  end
  if not old or old.started ~= card.started or old.name ~= card.name then
    if old then
      remove_card(old)
    end
    redis.call('HSET', places, ref, card.started)
    redis.call('HSETNX', names, card.name, card.sealed_name)
    count(card.name, 1)
  end
  redis.call('ZADD', listed, 0, text)
  regroup(old, card.started, groups_of(state, mark, sites))
  count(group, 1)
end

-- Return the index mark for an agent that has no lease.
local function idle_mark(state, has_reason)
  if state == 'ready' or state == 'running' then
    return UNSURE
  end
  return (has_reason == '1' or field('note')) and HAS_REASON or PLAIN
end
