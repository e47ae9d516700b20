-- Functions that keep the index, shared by the scripts that change a state. index.py describes an entry.
local listed, places = prefix .. 'listed', prefix .. 'places'
local counts, names = prefix .. 'counts', prefix .. 'names'
local grouped = prefix .. 'grouped'
local attention, timers = prefix .. 'attention', prefix .. 'timers'
local PLAIN, HAS_REASON, UNSURE = '-', 'r', '?'
local UNRESOLVED, NAME_IN_GROUP = ' ~!', 7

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

-- Return the members of `grouped` that go with an entry.
local function members_of(one)
  local kinds = one.mark == UNSURE and UNSURE or (one.state == 'hibernated' and '' or one.state) .. one.sites
  local members = {}
  for kind in string.gmatch(kinds, '%S+') do
    members[kind .. string.sub(one.name, 1, NAME_IN_GROUP) .. ' ' .. one.started .. '-' .. ref] = true
  end
  return members
end

local function regroup(old, new)
  local before, after = old and members_of(old) or {}, new and members_of(new) or {}
  for member in pairs(before) do
    if not after[member] then
      redis.call('ZREM', grouped, member)
    end
  end
  for member in pairs(after) do
    if not before[member] then
      redis.call('ZADD', grouped, 0, member)
    end
  end
end

-- Return the groups from this bound on, in order.
local function groups_from(from)
  local groups = {}
  while true do
    local first = redis.call('ZRANGEBYLEX', grouped, from, '+', 'LIMIT', 0, 1)[1]
    if not first then
      return groups
    end
    groups[#groups + 1] = string.match(first, '^%S+')
    from = '(' .. groups[#groups] .. '!'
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
-- `sites` has a word for each await at which it sleeps, or is UNRESOLVED if it has stopped for an answer.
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
  local has_stopped = state == 'needs_attention' or state == 'failed'
  sites = (sites == UNRESOLVED and has_stopped or sites ~= UNRESOLVED and state == 'hibernated') and sites or ''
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
  regroup(old, { started = card.started, name = card.name, state = state, mark = mark, sites = sites })
  count(group, 1)
end

-- Return the index mark for an agent that has no lease.
local function idle_mark(state, has_reason)
  if state == 'ready' or state == 'running' then
    return UNSURE
  end
  return (has_reason == '1' or field('note')) and HAS_REASON or PLAIN
end
