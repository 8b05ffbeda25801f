-- Written by coldaisle. This module records coldaisle's advice on each job, and steers the job in
-- partitions where steering is enabled. Steering adds only a preference, whose last rung holds
-- every node. Where the site has asked for it, the module also sets the clock of a job's GPUs.

local FOLDER = __FOLDER__
-- The feature that every node has.
local ANY = "coldaisle_any"
-- The bit of a job's flags that stands for --spread-job.
local SPREAD_JOB = 256
-- This file is run again for each job, so values that must last between jobs are kept in a global.
coldaisle_state = coldaisle_state or { draw = os.time() % 2147483646 + 1 }
local state = coldaisle_state

local function contents(path)
  local file = io.open(path, "rb")
  if not file then return nil end
  local text = file:read("*a")
  file:close()
  return text
end

-- Return the data in coldaisle-table.lua. Return nil if that file is missing or has expired, or if
-- Slurm's configuration no longer includes coldaisle's node lines, which define the features.
local function current_table()
  local text = contents(FOLDER .. "/coldaisle-table.lua")
  if text ~= state.text then
    local chunk = text and (loadstring or load)(text)
    state.text, state.table, state.members = text, chunk and chunk(), {}
  end
  local data = state.table
  if not data or os.time() > data.expires then return nil end
  local nodes = "\n" .. (contents(data.node_file) or "")
  return nodes:find("\n" .. data.include, 1, true) and data or nil
end

local function given(text)
  return text ~= nil and text ~= ""
end

local function unset(number)
  return number == nil or number == slurm.NO_VAL or number == slurm.NO_VAL16
end

local function count_or_one(number)
  return unset(number) and 1 or math.max(number, 1)
end

local function lookup(by_user, user, app)
  return (by_user[user] or {})[app]
end

-- Look up this user's runs of the application, then all of the user's jobs, then everyone's runs.
local function lookup_usual(by_user, user, app)
  return lookup(by_user, user, app) or lookup(by_user, user, "") or lookup(by_user, "", app)
end

-- Return what `coldaisle watch` has learnt from today's jobs, by user and application.
local function learnt_today()
  local text = contents(FOLDER .. "/coldaisle-now.lua")
  if text ~= state.now_text then
    local chunk = text and (loadstring or load)(text)
    state.now_text, state.now = text, chunk and chunk()
  end
  return state.now and os.time() <= state.now.expires and state.now.expected or {}
end

-- Return the intensity that is expected of a job, and the grade that it tries first.
local function expectation(data, user, app)
  local today = learnt_today()
  local own = lookup(today, user, app) or not lookup(data.first_grades, user, app) and lookup(today, user, "")
  if own and data.ladders[own[2]] then return own[1], own[2] end
  return lookup_usual(data.habits, user, app) or "unknown",
    lookup_usual(data.first_grades, user, app) or data.default_grade
end

local SUFFIXES = " sh bash slurm sbatch pbs lsf job sub py "

-- Return the application for a job name. Unless the table lists the name, remove a script's folder
-- and suffix and any numbers at the end. The column `app` is made by the same rule.
local function app_of(data, name)
  local stem = name:match("^%.?%.?/(.*)")
  stem = stem and stem:gsub("^%S*/", "") or name
  local suffix = stem:match("%.(%l+)$")
  if suffix and SUFFIXES:find(" " .. suffix .. " ", 1, true) then stem = stem:sub(1, -#suffix - 2) end
  if stem:find("%d$") then stem = stem:reverse():gsub("^[%d%s_.-]+", ""):reverse() end
  return data.apps[name] or (stem ~= "" and stem or name)
end

-- Return the job's partitions by name, or the default partition if the job names none. A partition
-- that the user may not use has the value false.
local function partitions_of(job, partitions)
  local own = {}
  for name in (job.partition or ""):gmatch("[^,]+") do own[name] = partitions[name] or false end
  for name, partition in pairs(next(own) and {} or partitions) do
    if partition.flag_default == 1 then own[name] = partition end
  end
  return own
end

local function add_hosts(hosts, name)
  local before, spans, after = name:match("^(.-)%[(.-)%](.*)$")
  if not before then
    hosts[name] = true
    return
  end
  for first, last in spans:gmatch("(%d+)-?(%d*)") do
    for number = tonumber(first), tonumber(last) or tonumber(first) do
      add_hosts(hosts, before .. string.format("%0" .. #first .. "d", number) .. after)
    end
  end
end

-- Expand a host list such as "n[1-3],x1" into a set of names.
local function hosts_of(list)
  local hosts = {}
  for name in list:gsub("%b[]", function(spans) return (spans:gsub(",", ";")) end):gmatch("[^,]+") do
    add_hosts(hosts, name)
  end
  return hosts
end

-- Count a partition's nodes in each node group. If the partition has nodes that are not in the
-- table, they form one more group, which has no features.
local function members(data, list)
  if not state.members[list] then
    local hosts, counts = hosts_of(list), {}
    for _, group in ipairs(data.groups) do
      for host in pairs(hosts_of(group.nodes)) do
        if hosts[host] then counts[group], hosts[host] = (counts[group] or 0) + 1, nil end
      end
    end
    if next(hosts) then counts[{ hardware = 0, features = {}, unlisted = true }] = 1 end
    state.members[list] = counts
  end
  return state.members[list]
end

-- Return true if a request for trackable resources names anything besides CPUs. Since Slurm 23.11,
-- --cpus-per-task also appears there, as "cpu:N" or "cpu=N".
local function names_a_device(tres)
  for item in (tres or ""):gmatch("[^,]+") do
    if not item:find("^cpu[:=]%d+$") then return true end
  end
  return false
end

-- Return the largest number of nodes that the job could need.
local function max_nodes_needed(job)
  if not unset(job.max_nodes) and job.max_nodes > 0 then return job.max_nodes end
  if given(job.tres_per_job) then return math.huge end
  local for_tasks = math.ceil(count_or_one(job.num_tasks) / count_or_one(job.ntasks_per_node))
  return math.max(for_tasks, count_or_one(job.min_nodes))
end

-- These job fields request a layout of CPUs, disk space, or devices such as GPUs. The table does
-- not say which nodes can provide them.
local LAYOUT_FIELDS = { "sockets_per_node", "cores_per_socket", "threads_per_core", "boards_per_node",
  "ntasks_per_socket", "ntasks_per_core", "pn_min_tmp_disk" }
local DEVICE_FIELDS = { "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task" }

-- Return how many nodes of a group are sure to hold the job. Return nil if no number is sure to, as
-- for a job that requests more than CPUs and memory.
local function nodes_needed(data, job, group)
  if group.unlisted then return nil end
  for _, name in ipairs(LAYOUT_FIELDS) do
    if not (unset(job[name]) or job[name] == 0) then return nil end
  end
  for _, name in ipairs(DEVICE_FIELDS) do
    if names_a_device(job[name]) then return nil end
  end
  local node_mb, cpu_mb = job.min_mem_per_node, job.min_mem_per_cpu
  if not node_mb and not cpu_mb then node_mb, cpu_mb = data.default_memory.node, data.default_memory.cpu end
  local cpus = math.min(group.cpus, (cpu_mb or 0) > 0 and group.memory / cpu_mb or math.huge)
  local task_cpus = count_or_one(job.cpus_per_task)
  local tasks = math.max(count_or_one(job.num_tasks), math.ceil(job.min_cpus / task_cpus))
  local per_node = math.floor(cpus / task_cpus)
  if (node_mb or 0) > group.memory or count_or_one(job.pn_min_cpus) > cpus then return nil end
  if count_or_one(job.ntasks_per_node) > per_node then return nil end
  if not unset(job.ntasks_per_node) then per_node = count_or_one(job.ntasks_per_node) end
  local needed = math.max(math.ceil(tasks / per_node), count_or_one(job.min_nodes))
  return needed <= max_nodes_needed(job) and needed or nil
end

-- Return the most rungs over which `count` nodes can be spread with one rung still sure to have
-- `needed` of them. `longest_ladder` in coldaisle/placement/ladders.py explains why that matters.
local function longest_ladder(count, needed)
  if count < needed then return 0 end
  return needed == 1 and math.huge or math.floor((count - 1) / (needed - 1))
end

-- Return the most rungs that the job's ladder may have on the partition's nodes with this feature,
-- or 0 if the job might not fit on those nodes at all. Slurm rejects a job whose preference could
-- never be met, so only nodes that are sure to suit the job count. If it is unknown which hardware
-- suits the job, every kind of hardware in the partition must have enough nodes.
local function most_rungs_in(data, job, partition, feature)
  local of_hardware, by_need, all_have = {}, {}, true
  for group, count in pairs(partition and members(data, partition.nodes or "") or {}) do
    local has = group.features[feature]
    local needed = has and nodes_needed(data, job, group)
    if needed then by_need[needed] = (by_need[needed] or 0) + count end
    all_have = all_have and has
    of_hardware[group.hardware] = (of_hardware[group.hardware] or 0) + (has and count or 0)
  end
  if not next(of_hardware) then return 0 end
  local most = math.huge
  for _, count in pairs(of_hardware) do
    most = math.min(most, longest_ladder(count, max_nodes_needed(job)))
  end
  for needed, count in pairs(by_need) do
    most = math.max(most, longest_ladder(count, needed))
  end
  return math.max(most, all_have and 1 or 0)
end

local function most_rungs(data, job, partitions, feature)
  local most = next(partitions) and math.huge or 0
  for _, partition in pairs(partitions) do
    most = math.min(most, most_rungs_in(data, job, partition, feature))
  end
  return most
end

-- Return the feature of the partitions' nodes with the lowest weight in the site's slurm.conf. A
-- ladder outranks Weight, so it must be limited to these nodes to keep the site's order.
local function lightest_nodes(data, partitions)
  local lightest, mixed = nil, false
  for _, partition in pairs(partitions) do
    for group in pairs(partition and members(data, partition.nodes or "") or {}) do
      if not group.unlisted then
        mixed = mixed or (lightest ~= nil and group.weight ~= lightest.weight)
        if not lightest or group.weight < lightest.weight then lightest = group end
      end
    end
  end
  return mixed and lightest.weight_feature or ANY
end

-- Return the job's preference, its short form for the advice, and whether it includes the best node
-- type. The ladder covers that type if the job can run there, and otherwise the lightest nodes. One
-- more rung then holds the other nodes: Slurm would drop the preference only in a later cycle.
-- Return nothing if the preference might not be met.
local function preference(data, job, partitions, grade, type_feature)
  local on_type = type_feature and most_rungs(data, job, partitions, type_feature) > 0
  local scope = on_type and type_feature or lightest_nodes(data, partitions)
  local most, by_length = most_rungs(data, job, partitions, ANY), data.ladders[grade] or { { ANY } }
  local rungs = by_length[math.min(scope == ANY and most or most - 1, #by_length)]
  if not rungs or (#rungs == 1 and not on_type) then return end
  if scope == ANY then return "[" .. table.concat(rungs, "|") .. "]", "grade" .. grade, false end
  -- Once one rung has parentheses, Slurm 22.05 leaves out the nodes of any rung that has none.
  local scoped = {}
  for at, rung in ipairs(rungs) do scoped[at] = "(" .. scope .. "&" .. rung .. ")" end
  table.insert(scoped, "(" .. ANY .. "&" .. ANY .. ")")
  local short = #rungs == 1 and scope or "grade" .. grade .. "&" .. scope
  return "[" .. table.concat(scoped, "|") .. "]", short, on_type
end

-- Return true if the job takes as many nodes as it can get. A rung could leave it with fewer.
local function takes_all_it_can(job)
  local spread = math.floor((job.bitflags or 0) / SPREAD_JOB) % 2 == 1
  local has_range = not unset(job.min_nodes) and not unset(job.max_nodes) and job.max_nodes > job.min_nodes
  return spread or has_range
end

-- A scrontab job counts too: Slurm refuses every change to it, so its ladder could not be removed.
local function has_own_placement(job)
  if job.cron_job then return true end
  for _, name in ipairs({ "features", "prefer", "req_nodes", "exc_nodes", "reservation" }) do
    if given(job[name]) then return true end
  end
  return job.contiguous == 1 or not unset(job.req_switch) or not unset(job.het_job_offset)
end

local function is_enabled(data, partitions)
  for name in pairs(partitions) do
    if not (data.partitions["*"] or data.partitions[name]) then return false end
  end
  return true
end

-- Return true if job_submit.lua calls `unsteer`. Without that, a steered job would ignore a
-- constraint that is added later.
local function follows_changes()
  return (contents(FOLDER .. "/job_submit.lua") or ""):find("coldaisle.modify", 1, true) ~= nil
end

-- Return true at random, with the probability `share`. This uses its own generator, so that it does
-- not disturb math.random, which the site's script may use.
local function is_picked_at_random(share)
  state.draw = state.draw * 16807 % 2147483647
  return state.draw / 2147483647 < share
end

-- Return the type feature, threads and MHz of the setting with the lowest EDP that suits the job.
-- A setting with a thread count suits only a job of one task that requests at least that many CPUs.
-- If no setting suits the job, return only the best node type. A 0 means "do not change".
local function best_setting(data, job, user, app)
  local one_task = (unset(job.num_tasks) or job.num_tasks == 1)
    and (unset(job.min_nodes) or job.min_nodes == 1)
    and unset(job.ntasks_per_node)
  local settings = lookup(data.settings, "", app) or lookup(data.settings, user, app) or {}
  for _, setting in ipairs(settings) do
    local threads = setting[2]
    if threads == 0 or (one_task and not unset(job.cpus_per_task) and threads <= job.cpus_per_task) then
      return setting[1], threads, setting[3]
    end
  end
  return settings[1] and settings[1][1], 0, 0
end

-- Return a request for trackable resources, such as "cpu=8,gres/gpu=1", with this many CPUs.
local function with_cpus(tres, count)
  return ("," .. tres):gsub("(,cpu[:=])%d+", function(key) return key .. count end):sub(2)
end

-- Give a batch job this many threads. srun refuses to start a step if two of these values differ.
local function set_threads(job, threads)
  local count, environment = string.format("%d", threads), job.environment
  job.cpus_per_task, job.min_cpus, job.pn_min_cpus = threads, threads, threads
  if given(job.tres_per_task) then job.tres_per_task = with_cpus(job.tres_per_task, count) end
  environment.OMP_NUM_THREADS, environment.SLURM_CPUS_PER_TASK = count, count
  local exported = environment.SLURM_TRES_PER_TASK
  if given(exported) then environment.SLURM_TRES_PER_TASK = with_cpus(exported, count) end
end

-- Change the job's threads and clock frequency, as far as `steering.tune` allows.
local function tune(data, job, threads, mhz)
  -- Only a batch job's environment can be changed: srun and salloc keep the count that they were
  -- given. The job must request memory per node, as memory per CPU would shrink with the threads.
  if data.tune.threads and threads > 0 and given(job.script) and not unset(job.min_mem_per_node) then
    set_threads(job, threads)
  end
  if data.tune.frequency and mhz > 0 and unset(job.cpu_freq_max) and unset(job.cpu_freq_gov) then
    job.cpu_freq_max = mhz * 1000
  end
end

local function uses_gpus(job)
  for _, name in ipairs(DEVICE_FIELDS) do
    if (job[name] or ""):find("gpu", 1, true) then return true end
  end
  return false
end

-- Give a random share of GPU jobs their advised clock, unless the user chose one. Return the end of
-- the job's advice, from which the nightly run learns what was done.
local function tune_gpus(data, job, user, app, partitions)
  local script = job.script or ""
  if given(job.tres_freq) or script:find("--gpu-freq", 1, true) then
    local own = given(job.tres_freq) and job.tres_freq or script:match("%-%-gpu%-freq[= ](%S*)") or ""
    local mhz = own:gsub("memory=%w*", ""):match("%d+")
    return mhz and #mhz <= 5 and ":own" .. mhz or ""
  end
  -- Only a batch job has an environment, from which its steps learn the clock.
  if not given(script) or not uses_gpus(job) or not unset(job.het_job_offset) then return "" end
  if given(job.environment.SLURM_GPU_FREQ) then return "" end
  local by_partition, clock = lookup(data.clocks, user, app) or {}, nil
  for name in pairs(partitions) do
    local advised = by_partition[name] or by_partition[""]
    local is_on = data.gpu_partitions["*"] or data.gpu_partitions[name]
    if not (advised and is_on) or (clock and clock[1] ~= advised[1]) then return "" end
    clock = advised
  end
  if not clock then return "" end
  local mhz = string.format("%d", clock[1])
  if not is_picked_at_random(clock[2]) then return ":control" .. mhz end
  job.tres_freq, job.environment.SLURM_GPU_FREQ = "gpu:" .. mhz, mhz
  return ":tuned" .. mhz
end

-- Add the advice to the job's AdminComment, and steer the job if it is picked for steering.
local function advise(job, partitions)
  local data = current_table()
  if not data then return end
  local user, app = job.user_name or "", app_of(data, job.name or "")
  local intensity, grade = expectation(data, user, app)
  local type_feature, threads, mhz = best_setting(data, job, user, app)
  partitions = partitions_of(job, partitions)
  local prefer, short, on_type = preference(data, job, partitions, grade, type_feature)

  local mode = "advised"
  if has_own_placement(job) then
    mode = "own"
  elseif not prefer or takes_all_it_can(job) then
    mode = "unsure"
  elseif data.respect.preemption then
    mode = "preemption"
  elseif data.respect.power then
    mode = "power"
  elseif data.respect.topology and max_nodes_needed(job) > 1 then
    mode = "topology"
  elseif is_enabled(data, partitions) and follows_changes() then
    mode = is_picked_at_random(data.share) and "steered" or "control"
  end
  if mode == "steered" then
    job.prefer = prefer
    local opted = (job.comment or ""):find("coldaisle=tune", 1, true)
    if opted and (on_type or not type_feature) then tune(data, job, threads, mhz) end
  end
  short = (short or "none"):gsub("coldaisle_", "")
  local advice = table.concat({ "coldaisle", mode, intensity, short }, ":")
  advice = advice .. tune_gpus(data, job, user, app, partitions)
  job.admin_comment = (given(job.admin_comment) and job.admin_comment .. " " or "") .. advice
end

-- A change to any of these fields can change which nodes suit a job.
local REQUEST_FIELDS = { "features", "partition", "req_nodes", "exc_nodes", "reservation",
  "min_nodes", "max_nodes", "min_cpus", "pn_min_cpus", "num_tasks", "ntasks_per_node", "cpus_per_task",
  "min_mem_per_node", "min_mem_per_cpu", "contiguous", "req_switch" }

local function changes_request(change)
  for _, names in ipairs({ REQUEST_FIELDS, LAYOUT_FIELDS, DEVICE_FIELDS }) do
    for _, name in ipairs(names) do
      if not unset(change[name]) and change[name] ~= 0 then return true end
    end
  end
  return false
end

-- Stop steering a queued job whose request is being changed. Its ladder would replace a new
-- constraint, and might no longer fit. A script cannot clear a preference, so this sets one that has
-- no effect: the job's own constraint, or else all nodes.
local function unsteer(change, job)
  local is_steered = (job.admin_comment or ""):find("coldaisle:steered:", 1, true)
  local is_pending = job.job_state % 256 == 0
  if not (is_steered and is_pending and changes_request(change)) or change.prefer then return end
  local constraint = change.features or job.features
  local neutral = given(constraint) and constraint or current_table() and ANY
  if neutral then change.prefer = neutral end
end

-- Return a function that logs an error instead of raising it, so that no job is ever refused.
local function guarded(rule)
  return function(...)
    local done, problem = pcall(rule, ...)
    if not done then slurm.log_error("coldaisle: %s", tostring(problem)) end
  end
end

return { submit = guarded(advise), modify = guarded(unsteer) }
