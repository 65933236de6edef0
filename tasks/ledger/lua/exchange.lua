-- Commits several leases of one worker, and grants it their successors: stacks of the same batch, for the room that
-- they leave. It grants none unless a claim would have chosen that batch too.
-- args: commits (each as for commit, with `attachments`: how many of ARGV are its own);
--       successors (tokens); with those, all that claim takes: warm is the batch, and free the room of one lease

for _, each in ipairs(args.commits) do
  for i = 1, #each.states, 2 do check_change('r', each.states[i]) end
end

local function as_it_is(result)
  return result
end

local replies, used = {}, 2
for i, each in ipairs(args.commits) do
  replies[i] = commit(each, {P, '', unpack(ARGV, used + 1, used + each.attachments)}, as_it_is)
  used = used + each.attachments
end

-- How many leases in a row the batch would get.
local function turns_of(batch)
  if not batch or not batch.lane or batch.varied or not fits(batch.shape, args.free)
    or call('EXISTS', P .. 'collate', P .. 'searches', REVIEWS, LAST_REVIEWS) > 0
    or call('HEXISTS', P .. 'aside', args.worker) == 1 or not call('ZSCORE', P .. 'workers', args.worker) then
    return 0
  end
  local lanes, capped = open_lanes()
  local first = lanes[1]
  if not first or #capped > 0 or (first.head ~= batch.id and not stays_with(batch, first)) then return 0 end
  return #lanes == 1 and not load_share(batch.owner).cap and #args.successors or 1
end

-- More leases like one on a single fresh point, in a few commands for all. Returns the offsets of their points.
local function grant_more(batch, claim, tokens)
  local lease = claim.lease
  if #tokens == 0 or lease.conditions or claim.tries or not batch.lane or batch.max_running or batch.hedge
    or lease.size > 1 or stack_size(batch) > 1 or faster_workers()[1]
    or call('EXISTS', batch_key(batch, 'later')) == 1 then
    return {}
  end
  local runs, offsets, stored = first_pending(batch, lease.page, #tokens), {}, {}
  if #runs == 0 then return {} end
  set_runs(batch, lease.page, runs, 'p', 'r')
  local copy = {}
  for name, value in pairs(lease) do copy[name] = value end
  for i = 1, #runs, 2 do
    for offset = runs[i], runs[i] + runs[i + 1] - 1 do
      offsets[#offsets + 1] = offset
      copy.token, copy.runs = tokens[#offsets], {offset, 1}
      stored[#stored + 1] = P .. 'lease:' .. copy.token
      stored[#stored + 1] = pack(copy)
    end
  end
  call('MSET', unpack(stored))
  call('SADD', P .. 'worker:' .. args.worker .. ':leases', unpack(tokens, 1, #offsets))
  call('SADD', batch_key(batch, 'leases'), unpack(tokens, 1, #offsets))
  charge(batch.owner, lease.charged * #offsets, #offsets)
  if pending(batch) == 0 then leave_lane(batch) end
  return offsets
end

-- If the request is being repeated, the first is known. The worker's next heartbeat hands them back.
local claims, granted, tokens = {}, 0, args.successors
local batch = #tokens > 0 and not load_lease(tokens[1]) and load_batch(args.warm)
local turns = turns_of(batch)
while granted < turns and batch.lane do
  args.token = tokens[granted + 1]
  local claim = claim_from(batch)
  if not claim then break end
  claim.also = grant_more(batch, claim, {unpack(tokens, granted + 2, turns)})
  claims[#claims + 1], granted = claim, granted + 1 + #claim.also
end
return reply({commits = replies, claims = claims})
