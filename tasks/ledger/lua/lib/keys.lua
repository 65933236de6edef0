-- The ledger, format 2. Every operation is the table of states, the files of this folder, and a file of its own.
-- ARGV[1] is the namespace's prefix, ARGV[2] the arguments as MessagePack, the rest binary attachments.
-- Nothing expires. Times are the server's, in seconds. "Packed" is MessagePack.
--
-- meta                hash    format; tick, grace, straggling (see reap); epoch (raised when work appears); slots; floor
-- names               hash    "owner/name" -> batch id
-- lanes               hash    lane -> packed shape: queue, python, cores, memory, gpus, owner
-- lane:LANE           zset    runnable batches, by priority and then by when they were last served
-- collate             zset    settled batches that await their table, by when to try
-- searches            set     batches that have points still to be proposed
-- hedged              set     unsettled batches whose slow last points may get hedges
-- expiries, trash     zset    batches to delete, and the remains of deleted or never submitted ones, by when
-- reviews, reviews:last       lists: packed points of stages that are to be looked at again; see reviewing.lua
-- holds               zset    tokens of clients that are withdrawing points, by when they lapse
-- shares              hash    owner -> packed weight, cap, usage (slot seconds / weight), joining, seconds, running
-- workers, idle       zset    live workers by when they count as lost; those that wait to be woken
-- fastest             zset    live workers by their relative speed
-- neighbours:SPACE    set     the workers that see the same process numbers
-- crew:CREW           hash    worker -> what it holds on the nodes of its pilot      crew:CREW:stop   why that ends
-- aside               hash    worker -> why it gets no work
-- worker:ID           string  packed description        worker:ID:leases   set of tokens
-- lease:TOKEN         string  packed lease              lease:TOKEN:log    the end of its running point's output
-- records:KIND        hash    name -> packed record: pilots, published tasks, ...
-- blob:NAME           hash    piece number -> bytes, and "pieces" once whole      blob:NAME:holders   set of batches
--
-- b:ID                string  packed header; header.py explains each field
-- b:ID:segments       zset    segments, by first index
-- b:ID:data           hash    spec:DIGEST, code:DIGEST, backfill, files, sizes:N, labels:N,
--                             searches, search:DIGEST, sampled:INDEX
-- b:ID:codes          hash    code -> how many points it has done
-- b:ID:packs          hash    the name of a pack -> how many blocks use it
-- b:ID:open           zset    pages that may hold pending points
-- b:ID:fitting        zset    pending points by size, if they have a size each; see sizes.lua
-- b:ID:later          zset    packed runs of waiting points with their conditions, by when they are due
-- b:ID:leases, :blobs, :dependents, :keys (others' keys that go with the batch)      sets
-- b:ID:ending         zset    ended leases that still count for max_running, by until when
-- b:ID:reached        hash    "reference:group" -> packed: how far the members of a long group are known to be settled
-- b:ID:watched:N      zset    "group:member", by member: those that groups of reference N wait for
-- b:ID:versions       hash    page -> how often its points have settled or reopened
-- b:ID:progress       list    packed time, done, failed; ever sparser
-- b:ID:collators, :collated   hashes: collator -> what to call; collator -> what came of it
-- b:ID:findings, :inputs      hashes: id -> a runner's sentence for the user; id -> a set of inputs that points used
-- b:ID:written        hash    the files that points have written, as names without values
-- b:ID:reported       hash    the name of a reported number -> its place among the columns
-- b:ID:trials         hash    index -> a point's record for pruners      b:ID:judged   zset of indices, by when it changed
-- b:ID:standing       hash    worker -> proven, suspect, probed or aside      b:ID:blamed:WORKER   list of indices
--
-- A page is PAGE consecutive points:
-- b:ID:N:states       string  a letter a point; missing letters are "p". states.py has the letters
-- b:ID:N:owners       string  4 bytes a point: the number of the block that holds its accepted outcome
-- b:ID:N:blocks       hash    number -> the done outcomes of one commit; numbers are random, and never 0
-- b:ID:N:refs         hash    number -> packed: points that still use the block, its code, its blobs,
--                             and which of its points each finding and set of inputs concerns; see `BlockUse`
-- b:ID:N:columns      hash    id -> the packed keys of blocks whose values go by column
-- b:ID:N:tries        hash    offset -> packed counts; only for points that have had an attempt outside a block
-- b:ID:N:history      hash    "offset:attempt" -> that attempt, packed
-- b:ID:N:logs         hash    "offset:attempt" or a block's number -> output
-- b:ID:N:curves       hash    offset -> packed: how many pieces its curve has, and its lineage
-- b:ID:N:pieces       hash    "offset:piece" -> records, as curves.py has them
--
-- Channels: wake:WORKER, check (every worker verifies its leases), b:ID (progress).

local FORMAT = 2
local PAGE = 16384
local P = ARGV[1]
local args = cmsgpack.unpack(ARGV[2])
local call, pack = redis.call, cmsgpack.pack
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local function unpacked(data)
  return data and cmsgpack.unpack(data) or nil
end

local function batch_key(batch, part)
  return P .. 'b:' .. batch.id .. ':' .. part
end

local function page_key(batch, page, part)
  return string.format('%sb:%s:%d:%s', P, batch.id, page, part)
end

local function contains(list, wanted)
  for _, item in ipairs(list or {}) do
    if item == wanted then return true end
  end
  return false
end

local function are_whole(blobs)
  for _, name in ipairs(blobs or {}) do
    if call('HEXISTS', P .. 'blob:' .. name, 'pieces') == 0 then return false end
  end
  return true
end

-- Headers and shares are read once, changed in place, and written by `reply` if marked as changed.
local headers, shares = {}, {}

local function load_batch(id)
  headers[id] = headers[id] or unpacked(call('GET', P .. 'b:' .. id))
  return headers[id]
end

local function live_batch(id)
  local batch = load_batch(id)
  return batch and not batch.deleted and batch or nil
end

local function load_share(owner)
  shares[owner] = shares[owner] or unpacked(call('HGET', P .. 'shares', owner))
    or {weight = 1, usage = 0, seconds = 0, running = 0}
  return shares[owner]
end

local function reply(result)
  for id, batch in pairs(headers) do
    if batch.changed then
      if batch.news then call('PUBLISH', P .. 'b:' .. id, batch.news) end
      batch.changed, batch.news = nil, nil
      call('SET', P .. 'b:' .. id, pack(batch))
    end
  end
  for owner, share in pairs(shares) do
    if share.changed then
      share.changed = nil
      call('HSET', P .. 'shares', owner, pack(share))
    end
  end
  return pack(result)
end
